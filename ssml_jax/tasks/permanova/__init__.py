"""PERMANOVA, the permutation test of several arms on any distance."""
