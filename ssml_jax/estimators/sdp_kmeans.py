"""K-means with a certificate, as a scikit-learn clusterer."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssml_jax._base.checks import check_count
from ssml_jax._base.programs import brief_work
from ssml_jax._base.shifts import median_row
from ssml_jax.estimators import routes
from ssml_jax.estimators.inputs import forget, key_of, read_table, unchanged_on_error
from ssml_jax.estimators.spaces import fit_space
from ssml_jax.estimators.units import in_float64
from ssml_jax.hilbert.centroids import cluster_summary, nearest_centroid
from ssml_jax.hilbert.sdp import MAX_POINTS, SDPClustering, is_resolved, room_for
from ssml_jax.hilbert.subsets import kernel_inertia
from ssml_jax.tasks.knn import knn_predict


class SDPKMeans(ClusterMixin, BaseEstimator):
    """K-means with a proof of how close it is to the best partition (Chen and Yang, Section 3).

    Up to `max_points` rows it solves the relaxation. Beyond, it runs `kmeans`, on Nystrom features
    for a kernel, and bounds the result with `certify` or `certified_gap`. The bound and the proof
    hold for X as it was given. If float32 is too coarse for them, as with one far row, the fit is
    done again in float64.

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

    _in_float64 = False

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
            self._in_float64 = False
            x = read_table(self, X, reset=True, min_rows=2)
            self._check_parameters(len(x))
            self._space = fit_space(x, self.kernel, self.bandwidth, self.degree, self.grid)
            with brief_work(len(x) <= 256):
                outcome = self._cluster(x)
                if not outcome.proved and outcome.rounding > outcome.inertia / 100:
                    self._in_float64 = True
                    outcome = self._cluster(x)
                self._keep(outcome, x)
        if not self.optimal_:
            self._warn(outcome, x)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centroid. If precomputed, X holds products with the fitted rows."""
        check_is_fitted(self)
        x = read_table(self, X, reset=False)
        with self._precision():
            z, kernel = self._space.read(x)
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

    def _cluster(self, x: np.ndarray) -> routes.Outcome:
        """One attempt, in the precision that `_in_float64` asks for."""
        options: dict[str, Any] = {"max_iterations": self.max_iter}
        route: Callable[..., routes.Outcome] = routes.large
        if len(x) <= self.max_points:
            options |= {"tol": self.tol, "debias": bool(self.debias)}
            capped = self._in_float64 and self._space.explicit and not self.debias
            route = routes.capped if capped else routes.whole
        with self._precision():
            arguments = *self._space.read(x), self.n_clusters, self._space.blur
            outcome = route(key_of(self.random_state), *arguments, **options)
        firsts = np.unique(outcome.labels, return_index=True, return_inverse=True)
        copies = np.array_equal(x, x[firsts[1][firsts[2]]])  # Every cluster repeats one row.
        if copies:
            return dataclasses.replace(outcome, inertia=0.0, rounding=0.0, proved=True)
        return dataclasses.replace(outcome, proved=outcome.proved or self.n_clusters == 1)

    def _precision(self) -> contextlib.AbstractContextManager[None]:
        return in_float64() if self._in_float64 else contextlib.nullcontext()

    def _keep(self, outcome: routes.Outcome, x: np.ndarray) -> None:
        run, space = outcome.run, self._space
        self.labels_, self.optimal_ = outcome.labels, outcome.proved
        self.n_iter_ = int(run.num_iterations)
        self.converged_ = bool(run.converged) or (self.optimal_ and self.n_iter_ < self.max_iter)
        self.membership_ = np.array(run.membership) if isinstance(run, SDPClustering) else None
        self._centroids: Any = jax.device_get(outcome.centroids)
        self.inertia_ = outcome.inertia * space.unit
        labels, room = jax.device_put(self.labels_), room_for(self.n_clusters)
        with in_float64():
            if space.explicit:
                inertia, centres = cluster_summary(jax.device_put(x.astype(float)), labels, room)
                if space.grid is not None:
                    inertia = cluster_summary(space.read(x)[0], labels, room)[0] * space.unit
                self.inertia_ = float(inertia)
                self.cluster_centers_ = np.array(centres)[: self.n_clusters]
            elif self.optimal_ and outcome.rounding and len(x) <= self.max_points:
                z, kernel = space.read(x)
                self.inertia_ = float(kernel_inertia(kernel, z, labels, room)) * space.unit
        self.lower_bound_ = self.inertia_ if self.optimal_ else outcome.lower_bound * space.unit
        self.gap_ = 0.0 if self.optimal_ else 1 - self.lower_bound_ / (self.inertia_ or 1)

    def _warn(self, outcome: routes.Outcome, x: np.ndarray) -> None:
        if not is_resolved(outcome.inertia, outcome.rounding):
            row = np.abs(x - median_row(x)).max(axis=1).argmax()
            message = (
                "The distances within clusters are lost in the rounding of those between them, "
                f"even in float64, so the gap of {self.gap_:.2%} is wide. Row {row} of X is the "
                "farthest: cluster such rows apart from the others."
            )
        elif not self.converged_:
            message = (
                f"SDPKMeans did not converge in {self.n_iter_} iterations. The gap of "
                f"{self.gap_:.2%} is valid, and a larger max_iter may narrow it."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
