"""Between a caller and the mathematics: `jit`, the checks and casts of input, and archives."""
