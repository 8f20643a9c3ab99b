"""From repeated views to a Mahalanobis metric."""
