"""K-means with a certificate, as a scikit-learn clusterer."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jax import Array
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssml_jax._base.checks import check_count
from ssml_jax.estimators import routes
from ssml_jax.estimators.inputs import forget, key_of, read_table, unchanged_on_error
from ssml_jax.estimators.spaces import fit_space
from ssml_jax.hilbert.centroids import nearest_centroid
from ssml_jax.hilbert.sdp import MAX_POINTS, SDPClustering
from ssml_jax.tasks.knn import knn_predict


class SDPKMeans(ClusterMixin, BaseEstimator):
    """K-means with a proof of how close it is to the best partition (Chen and Yang, Section 3).

    Up to `max_points` rows it solves the relaxation. Beyond, it runs `kmeans`, on Nystrom features
    for a kernel, and bounds the result with `certify` or `certified_gap`.

    Args:
        n_clusters: K.
        kernel: "linear"; "l2" or "sobolev" for curves; "rbf", exp(-|a - b|^2 / (2 h^2));
            "polynomial", (<a, b> / h^2 + 1)^degree; "precomputed"; or a JAX function of two sets of
            rows that returns their Gram matrix.
        bandwidth: h. The default is the median distance for "rbf", and the root mean square
            length for "polynomial".
        degree: Of "polynomial".
        grid: Where the curves were sampled, one position a column.
        debias: As in `sdp_kmeans`, for clusters of unequal spread. It needs at most `max_points`.
        tol: The relaxation's relative duality gap.
        max_iter: The most iterations.
        max_points: The most rows for which to solve the whole relaxation, at most 5000.
        random_state: Draws the starts.

    Attributes:
        labels_: (rows,) the partition.
        inertia_: Its sum of squared distances to the centroids, in the kernel's space.
        lower_bound_: No partition into K clusters has less.
        gap_: (inertia_ - lower_bound_) / inertia_.
        optimal_: Whether the partition is proved optimal. False proves nothing.
        cluster_centers_: (K, features) the mean rows, for "linear", "l2" and "sobolev".
        membership_: (rows, rows) the relaxation's solution, or None beyond `max_points`.
        converged_: Whether the iterations ended by their test. The bound is valid either way.
        n_iter_: How many there were.

    >>> model = SDPKMeans(n_clusters=2).fit([[0], [1], [9], [10]])
    >>> round(model.inertia_, 4), model.optimal_
    (1.0, True)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str | Callable[..., Array] = "linear",
        bandwidth: float | None = None,
        degree: int = 3,
        grid: Any = None,
        debias: bool = False,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        max_points: int = 2000,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.degree = degree
        self.grid = grid
        self.debias = debias
        self.tol = tol
        self.max_iter = max_iter
        self.max_points = max_points
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X: points, curves, or those of a precomputed Gram matrix."""
        with unchanged_on_error(self):
            forget(self)
            x = read_table(self, X, reset=True, min_rows=2)
            self._check_parameters(len(x))
            self._space = fit_space(x, self.kernel, self.bandwidth, self.degree, self.grid)
            z, kernel = self._space.read(x)
            self._keep(self._cluster(z, kernel), x)
        if not self.converged_:
            message = (
                f"SDPKMeans did not converge in {self.n_iter_} iterations. The gap of "
                f"{self.gap_:.2%} is valid, and a larger max_iter may narrow it."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centroid. If precomputed, X holds products with the fitted rows."""
        check_is_fitted(self)
        z, kernel = self._space.read(read_table(self, X, reset=False))
        if kernel is None:
            occupied = np.unique(self.labels_)
            centres = self._space.read(self.cluster_centers_[occupied])[0]
            options = {"num_neighbors": 1, "num_classes": len(self.cluster_centers_)}
            labels = np.array(knn_predict(centres, occupied, z, **options))
        else:
            labels = np.array(nearest_centroid(kernel, z, self._centroids))
        if labels.min() < 0:
            raise ValueError(f"The kernel overflows at row {labels.argmin()} of X")
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _check_parameters(self, rows: int) -> None:
        check_count("n_clusters", self.n_clusters, high=rows, of="the number of rows")
        check_count("max_iter", self.max_iter)
        check_count("max_points", self.max_points, 1, MAX_POINTS, of="the SDP's limit")
        if not self.tol >= 0:
            raise ValueError(f"tol is {self.tol!r}, but needs to be at least 0")
        if self.debias and rows > self.max_points:
            raise ValueError(f"X has {rows} rows, but debias takes max_points, {self.max_points}")

    def _cluster(self, z: np.ndarray, kernel: Any) -> routes.Outcome:
        arguments = key_of(self.random_state), z, kernel, self.n_clusters
        if len(z) > self.max_points:
            return routes.large(*arguments, max_iterations=self.max_iter)
        options: dict[str, Any] = {
            "max_iterations": self.max_iter,
            "tol": self.tol,
            "debias": bool(self.debias),
        }
        return routes.whole(*arguments, **options)

    def _keep(self, outcome: routes.Outcome, x: np.ndarray) -> None:
        run, unit = outcome.run, self._space.unit
        self.labels_ = np.array(run.labels)
        self.converged_, self.n_iter_ = bool(run.converged), int(run.num_iterations)
        self.membership_ = np.array(run.membership) if isinstance(run, SDPClustering) else None
        self._centroids: Any = jax.device_get(outcome.centroids)
        if self._space.explicit:
            origin = self._space.origin
            means = pd.DataFrame(x - origin).groupby(self.labels_).mean()
            self.cluster_centers_ = (
                origin + means.reindex(range(self.n_clusters), fill_value=0).to_numpy()
            )
        inertia, bound = float(outcome.inertia), float(outcome.lower_bound)
        self.inertia_ = inertia * unit
        self.optimal_ = bool(outcome.proved or bound >= inertia or self.n_clusters in (1, len(x)))
        self.lower_bound_ = self.inertia_ if self.optimal_ else bound * unit
        self.gap_ = 0.0 if self.optimal_ else 1 - bound / inertia
