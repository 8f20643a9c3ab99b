"""K-means in Hilbert spaces: Gram matrices, the semidefinite relaxation, and certificates."""
