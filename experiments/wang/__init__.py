"""The tables and figures of Wang (2021), and the checks of its theorems."""
