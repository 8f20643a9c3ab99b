"""The metric-learning losses, and their fits with optax."""
