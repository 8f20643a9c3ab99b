"""The two-covariance model of subjects: its scores, its tuning, and rows with gaps."""
