"""Sweeps over replicates and grids. Nothing here knows any statistical model."""
