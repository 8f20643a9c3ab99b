"""The checks of the theorems of Wang (2021). Each draws a picture and returns its verdicts."""
