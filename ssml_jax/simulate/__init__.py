"""Models to simulate from, and their true metrics."""
