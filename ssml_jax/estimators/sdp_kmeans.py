"""K-means with a certificate, as a scikit-learn clusterer."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jax import Array
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssml_jax._boundary.checks import check_choice, check_count, check_unused
from ssml_jax._boundary.shifts import median_row
from ssml_jax.estimators.counters import check_counters
from ssml_jax.estimators.curves import CurveFiller
from ssml_jax.estimators.inputs import forget, key_of, read_table, unchanged_on_error
from ssml_jax.estimators.solver import Solver
from ssml_jax.estimators.spaces import check_grid_order, fit_space
from ssml_jax.estimators.suspects import check_features, curve_doubts
from ssml_jax.estimators.units import in_float64
from ssml_jax.hilbert.centroids import (
    cluster_summary,
    kernel_distances,
    nearest_centroid,
    point_distances,
)
from ssml_jax.hilbert.certified import CertifiedClustering, cluster_and_bound
from ssml_jax.hilbert.cutting_planes import MAX_CUT_POINTS, too_many_points
from ssml_jax.hilbert.features import features_for
from ssml_jax.hilbert.problem import MAX_POINTS, room_for
from ssml_jax.hilbert.solution import SDPClustering, is_resolved
from ssml_jax.hilbert.subsets import kernel_inertia
from ssml_jax.tasks.cluster_count import THRESHOLD, choose_num_clusters
from ssml_jax.tasks.knn import knn_predict

_OVERFLOW = (
    "The kernel overflows on X, or gives no Gram matrix: scale X down, or raise the bandwidth"
)


class SDPKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means with a proof of how close it is to the best partition (Chen and Yang, Section 3).

    It wraps `certified_kmeans`. The bound and the proof hold for X as it was given. If float32 is
    too coarse for them, as with one far row, the fit is done again in float64.

    Args:
        n_clusters: K, or "auto" for that of `choose_num_clusters`. If no K stands out, "auto" gives
            one cluster and a warning.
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
        cuts: Tighten the bound by cutting planes, for at most 2000 rows.
        time_limit: The seconds after which no further round of cuts is begun. The bound holds.
        verbose: Whether rounds of cuts that take long show their progress.
        max_clusters: The largest K that "auto" considers, and at most a third of the rows.
        missing: "raise" refuses a gap. "use" completes curves by `curve_model`. The inertia, the
            bound and the proof are then those of the completed curves.
        derivative_weights: For "sobolev", the weights of the values and of each derivative. None is
            [1, 1], which depends on the unit of time, and "auto" rescales time to [0, 1].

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
        n_clusters_: The K that was used.
        path_: With "auto", a DataFrame of each K's inertia, the range of penalties on K at which it
            is the best, and its prominence, as in `ClusterPath`. Otherwise None.
        firmness_: (rows,) how firmly the relaxation places each row in its cluster, from 0 to 1. It
            is None beyond `max_points`.

    >>> model = SDPKMeans(n_clusters=2).fit([[0], [1], [9], [10]])
    >>> round(model.inertia_, 4), model.optimal_
    (1.0, True)
    """

    _columns: list[str] | None

    def __init__(
        self,
        n_clusters: int | str = 8,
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
        cuts: bool = False,
        time_limit: float | None = None,
        verbose: bool = True,
        max_clusters: int = 8,
        missing: str = "raise",
        derivative_weights: Any = None,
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
        self.cuts = cuts
        self.time_limit = time_limit
        self.verbose = verbose
        self.max_clusters = max_clusters
        self.missing = missing
        self.derivative_weights = derivative_weights

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X.

        Args:
            X: (rows, features) points or curves, or a (rows, rows) precomputed Gram matrix.
            y: Ignored.

        >>> SDPKMeans(n_clusters=2).fit([[0], [1], [9], [10]]).gap_
        0.0
        """
        start = time.monotonic()
        with unchanged_on_error(self):
            forget(self)
            self._in_float64 = False
            given = read_table(
                self, X, reset=True, min_rows=2, measured=self.kernel != "precomputed"
            )
            self._check_parameters(len(given))
            check_grid_order(self._columns, self.grid)
            if self.kernel != "precomputed":
                check_features(given, '-X**2 / 2 with kernel="precomputed"')
            if isinstance(self.kernel, str) and self.kernel != "precomputed":
                check_counters(given, None, X)
            self._filler = CurveFiller.of(given, self.grid) if self.missing == "use" else None
            for message in curve_doubts(given, X, self.grid) if self._filler else ():
                warnings.warn(message, stacklevel=2)
            x = self._filler(given, X) if self._filler else given
            options = self.bandwidth, self.degree, self.grid, self.derivative_weights
            self._space = fit_space(x, self.kernel, *options)
            self._choose_clusters(x)
            solver = Solver(
                self.n_clusters_,
                self.tol,
                self.max_iter,
                bool(self.debias),
                bool(self.cuts),
                start + (math.inf if self.time_limit is None else self.time_limit),
                self.verbose,
                self._filler.correction(np.isnan(given), self._space) if self._filler else None,
            )
            outcome = self._refined(self._cluster(x, solver), x, solver)
            self._keep(outcome, x)
        self._warn(outcome, x, solver)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Assign rows to clusters.

        Args:
            X: (rows, features). If the kernel is precomputed, the products with the fitted rows.

        Returns:
            (rows,) each row's nearest centroid.

        >>> model = SDPKMeans(n_clusters=2).fit([[0], [1], [9], [10]])
        >>> bool(model.predict([[8]])[0] == model.labels_[3])
        True
        """
        x = self._read_new(X)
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

    def transform(self, X: Any) -> np.ndarray:
        """Map rows to their distances from the centroids, in the kernel's space.

        Args:
            X: (rows, features). A precomputed kernel does not give these distances.

        Returns:
            (rows, K) distances, which are infinite for a cluster that is empty.

        >>> model = SDPKMeans(n_clusters=2).fit([[0], [1], [9], [10]])
        >>> sorted(model.transform([[8]])[0].tolist())
        [1.5, 7.5]
        """
        if self.kernel == "precomputed":
            raise ValueError("transform needs each row's k(x, x), which a precomputed X lacks")
        return np.sqrt(self._squared_distances(X))

    def score(self, X: Any, y: Any = None) -> float:
        """Score the centroids on rows, as scikit-learn's `KMeans` does.

        The score rises with K, and scores under different kernels cannot be compared.

        Args:
            X: As in `predict`.
            y: Ignored.

        Returns:
            Minus the sum of squared distances to the nearest centroid. Under a precomputed kernel
            it lacks a term that does not depend on the clusters.

        >>> model = SDPKMeans(n_clusters=2).fit([[0], [1], [9], [10]])
        >>> model.score([[8]])
        -2.25
        """
        return -float(self._squared_distances(X).min(axis=1).sum())

    def complete(self, X: Any) -> np.ndarray:
        """Fill the gaps of curves, as `fit` and `predict` do with missing="use".

        Args:
            X: (rows, grid points) curves, with NaN for the gaps.

        Returns:
            The completed curves. Those of the fit are what its inertia and its bound refer to.

        >>> x = [[0, 1, 2, 3], [1, np.nan, 3, 4], [4, 5, 6, 7]]
        >>> model = SDPKMeans(n_clusters=2, kernel="l2", grid=[0, 1, 2, 3], missing="use")
        >>> model.fit(x).complete(x)[1].round().tolist()
        [1.0, 2.0, 3.0, 4.0]
        """
        return self._read_new(X).copy()

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def _read_new(self, table: Any) -> np.ndarray:
        check_is_fitted(self)
        x = read_table(self, table, reset=False, measured=self.kernel != "precomputed")
        return self._filler(x, table) if self._filler else x

    def _squared_distances(self, table: Any) -> np.ndarray:
        x = self._read_new(table)
        with in_float64():
            z, kernel = self._space.read(x)
            if kernel is None:
                squares = point_distances(z, self._space.read(self.cluster_centers_)[0])
            else:
                centroids = jax.tree.map(lambda x: np.asarray(x, float), self._centroids)
                squares = kernel_distances(kernel, z, centroids, self.kernel != "precomputed")
        found = np.asarray(squares) * self._space.unit
        if (failed := np.isnan(found).any(axis=1)).any():
            raise ValueError(f"The kernel overflows at row {failed.argmax()} of X")
        return np.where(np.isin(np.arange(found.shape[1]), self.labels_), found, np.inf)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = self.missing == "use"
        return tags

    def _check_parameters(self, rows: int) -> None:
        if self.n_clusters == "auto":
            check_count("max_clusters", self.max_clusters, low=2)
            check_count('the number of rows, for "auto",', rows, low=3)
        else:
            check_count("n_clusters", self.n_clusters, high=rows, of="the number of rows")
        if self.cuts and rows > MAX_CUT_POINTS:
            raise ValueError(too_many_points("X", rows))
        if self.time_limit is not None and not (self.cuts and self.time_limit >= 0):
            raise ValueError(f"time_limit is {self.time_limit!r}, but needs seconds and cuts=True")
        if self.missing == "use" and (self.kernel not in ("l2", "sobolev") or self.grid is None):
            raise ValueError(
                'missing="use" is for curves, with the kernel "l2" or "sobolev" and a grid. Fill '
                "the gaps of other rows first, as with sklearn.impute.IterativeImputer."
            )
        check_unused(
            f"the kernel is {self.kernel!r}",
            bandwidth=None if self.kernel in ("rbf", "polynomial") else self.bandwidth,
            degree=None if self.kernel == "polynomial" or self.degree == 3 else self.degree,
        )
        check_choice("cuts", self.cuts, (False, True))
        check_count("max_iter", self.max_iter)
        check_count("max_points", self.max_points, 1, MAX_POINTS, of="the SDP's limit")
        if not self.tol >= 0:
            raise ValueError(f"tol is {self.tol!r}, but needs to be at least 0")
        if (self.debias or self.cuts) and rows > self.max_points:
            name = "debias" if self.debias else "cuts=True"
            raise ValueError(f"X has {rows} rows, but {name} takes max_points, {self.max_points}")

    def _choose_clusters(self, x: np.ndarray) -> None:
        self.n_clusters_: Any = self.n_clusters
        self.path_: Any = None
        if self.n_clusters == "auto":
            # With a point or two in a cluster, any K would stand out by chance.
            most = min(self.max_clusters, max(len(x) // 3, 2))
            with in_float64():
                start_key, landmark_key = jax.random.split(key_of(self.random_state))
                z, kernel = self._space.read(x)
                z = z if kernel is None else features_for(landmark_key, z, kernel, most).points
                path = jax.device_get(choose_num_clusters(start_key, z, max_clusters=most))
            if path.num_clusters < 0:
                raise ValueError(_OVERFLOW)
            self.n_clusters_ = int(path.num_clusters)
            columns = ("inertias", "lowest_penalty", "highest_penalty")
            frame = {name: getattr(path, name) * self._space.unit for name in columns}
            index = pd.RangeIndex(1, most + 1, name="n_clusters")
            self.path_ = pd.DataFrame(frame | {"prominence": path.prominence}, index)

    def _cluster(self, x: np.ndarray, solver: Solver) -> CertifiedClustering:
        """One attempt, in the precision that `_in_float64` asks for."""
        far_rows = self._in_float64 and self._space.explicit and not self.debias
        options = self.max_points, far_rows, solver, self._space.blur, self.max_iter
        with self._precision():
            key, (z, kernel) = key_of(self.random_state), self._space.read(x)
            found: Any = jax.device_get(
                cluster_and_bound(key, z, kernel, self.n_clusters_, *options)
            )
        if np.isnan(found.lower_bound):
            raise ValueError(_OVERFLOW)
        # Only the table itself can show that every cluster repeats one row: a cast merges rows.
        _, firsts, clusters = np.unique(found.labels, return_index=True, return_inverse=True)
        if np.array_equal(x, x[firsts[clusters]]):
            return dataclasses.replace(found, inertia=0.0, rounding=0.0, optimal=np.True_)
        return found

    def _refined(
        self, outcome: CertifiedClustering, x: np.ndarray, solver: Solver
    ) -> CertifiedClustering:
        """Another attempt in float64, if the rounding of float32 is much of the gap."""
        limiting = self.cuts and not outcome.optimal and outcome.rounding > outcome.inertia / 2000
        if not (outcome.coarse or (limiting and time.monotonic() < solver.deadline)):
            return outcome
        self._in_float64 = True
        second = self._cluster(x, solver)
        # The time limit may have cut the second attempt short.
        self._in_float64 = bool(outcome.coarse or second.lower_bound >= outcome.lower_bound)
        return second if self._in_float64 else outcome

    def _precision(self) -> contextlib.AbstractContextManager[None]:
        return in_float64() if self._in_float64 else contextlib.nullcontext()

    def _keep(self, outcome: CertifiedClustering, x: np.ndarray) -> None:
        run, space = outcome.run, self._space
        self.labels_, self.optimal_ = np.array(outcome.labels), bool(outcome.optimal)
        self.n_iter_ = int(run.num_iterations)
        self.converged_ = bool(run.converged) or (self.optimal_ and self.n_iter_ < self.max_iter)
        self.membership_ = np.array(run.membership) if isinstance(run, SDPClustering) else None
        self._centroids: Any = outcome.centroids
        self.inertia_ = float(outcome.inertia) * space.unit
        labels, room = jax.device_put(self.labels_), room_for(self.n_clusters_)
        with in_float64():
            firmness = getattr(dataclasses.replace(run, labels=labels), "firmness", None)
            self.firmness_ = None if firmness is None else np.array(firmness)
            if space.explicit:
                inertia, centres = cluster_summary(jax.device_put(x.astype(float)), labels, room)
                if space.grid is not None:
                    inertia = cluster_summary(space.read(x)[0], labels, room)[0] * space.unit
                self.inertia_ = float(inertia)
                self.cluster_centers_ = np.array(centres)[: self.n_clusters_]
            elif self.optimal_ and outcome.rounding and len(x) <= self.max_points:
                z, kernel = space.read(x)
                self.inertia_ = float(kernel_inertia(kernel, z, labels, room)) * space.unit
        bound = float(outcome.lower_bound) * space.unit
        self.lower_bound_ = self.inertia_ if self.optimal_ else bound
        self.gap_ = 0.0 if self.optimal_ else 1 - self.lower_bound_ / (self.inertia_ or 1)

    def _warn(self, outcome: CertifiedClustering, x: np.ndarray, solver: Solver) -> None:
        if self.path_ is not None and self.n_clusters_ == 1:
            scores = self.path_.prominence
            warnings.warn(
                f"No number of clusters from 2 to {len(scores)} stands out, so all the rows are "
                f"left in one. The nearest is {scores.idxmax()}, with a prominence of "
                f"{scores.max():.2g} where {THRESHOLD:g} is needed. See path_, or set n_clusters.",
                stacklevel=3,
            )
        gap, late = f"gap of {self.gap_:.2%}", time.monotonic() >= solver.deadline
        if self.optimal_:
            return
        if not is_resolved(outcome.inertia, outcome.rounding):
            row = np.abs(x - median_row(x)).max(axis=1).argmax()
            message = (
                "The distances within clusters are lost in the rounding of those between them, "
                f"even in float64, so the {gap} is wide. Row {row} of X is the farthest: cluster "
                "such rows apart from the others."
            )
        elif self.converged_:
            return
        elif self.cuts and self.n_iter_ < self.max_iter:
            cause = "reached the time_limit" if late else "no longer narrowed the gap"
            message = f"The cuts {cause} after {self.n_iter_} iterations. The {gap} is valid."
        else:
            message = (
                f"SDPKMeans did not converge in {self.n_iter_} iterations. The {gap} is valid, and "
                "a larger max_iter may narrow it."
            )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
