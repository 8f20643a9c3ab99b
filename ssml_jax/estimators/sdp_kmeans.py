"""K-means with a certificate, as a scikit-learn clusterer."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssml_jax._numerics import check_count
from ssml_jax.estimators.inputs import forget, key_of, read_table, unchanged_on_error
from ssml_jax.estimators.scaling import chunks
from ssml_jax.estimators.spaces import fit_space
from ssml_jax.hilbert.certificate import certify, certify_gram
from ssml_jax.hilbert.gram import linear_gram
from ssml_jax.hilbert.groups import certified_gap
from ssml_jax.hilbert.sdp import MAX_POINTS, sdp_kmeans
from ssml_jax.metric.spectral import top_eigenpairs
from ssml_jax.tasks.kmeans import kmeans

_LANDMARKS, _FEATURES = 1000, 128  # Of the Nystrom map that clusters many points under a kernel.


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
            space = self._space = fit_space(x, self.kernel, self.bandwidth, self.degree, self.grid)
            z, key = space.points(x), key_of(self.random_state)
            route = self._fit_whole if len(z) <= self.max_points else self._fit_large
            inertia, bound, proved = route(key, z)
            if not np.isfinite(inertia + bound):
                raise ValueError("The kernel overflows on X, or gives no Gram matrix")
            if space.explicit:
                sizes = np.bincount(self.labels_, minlength=self.n_clusters)
                self.cluster_centers_ = _means(x, self.labels_, sizes, space.origin)
                self._weights = _means(z, self.labels_, sizes, np.zeros(z.shape[1])).T
                self._norms = np.where(sizes > 0, np.square(self._weights).sum(axis=0), np.inf)
            self.inertia_ = inertia * space.unit
            self.optimal_ = bool(proved or bound >= inertia or self.n_clusters in (1, len(z)))
            self.lower_bound_ = self.inertia_ if self.optimal_ else bound * space.unit
            self.gap_ = 0.0 if self.optimal_ else 1 - bound / inertia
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
        z = self._space.points(read_table(self, X, reset=False))
        products = z @ self._weights if self._space.explicit else self._times(z, self._weights)
        if not (finite := np.isfinite(products).all(axis=1)).all():
            raise ValueError(f"The kernel overflows at row {finite.argmin()} of X")
        return (self._norms - 2 * products).argmin(axis=1).astype(np.int32)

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

    def _fit_whole(self, key: Array, z: np.ndarray) -> tuple[float, float, bool]:
        """Solve the relaxation. Returns the inertia, the bound, and whether it is optimal."""
        k, explicit = self.n_clusters, self._space.explicit
        gram = linear_gram(z) if explicit else self._landmark_gram(z, np.arange(len(z)))
        options: dict[str, Any] = {"tol": self.tol, "max_iterations": self.max_iter}
        result = sdp_kmeans(key, gram, num_clusters=k, debias=bool(self.debias), **options)
        self._keep(result)
        self.membership_: np.ndarray | None = np.array(result.membership)
        if explicit:
            proof = certify(z, self.labels_, num_clusters=k)
            return float(proof.inertia), float(result.lower_bound), bool(proof.optimal)
        members = self.labels_[:, None] == np.arange(k)
        self._weights = members / np.maximum(members.sum(axis=0), 1)
        norms = (self._weights * (np.asarray(gram) @ self._weights)).sum(axis=0)
        self._norms = np.where(members.any(axis=0), norms, np.inf)
        proved = certify_gram(jnp.asarray(gram), result.labels, k)
        return float(result.inertia), float(result.lower_bound), bool(proved)

    def _fit_large(self, key: Array, z: np.ndarray) -> tuple[float, float, bool]:
        """Cluster, and then bound. Returns what `_fit_whole` does."""
        k, space, self.membership_ = self.n_clusters, self._space, None
        start_key, landmark_key, group_key = jax.random.split(key, 3)
        kernel: Any = None
        if space.explicit:
            self._keep(kmeans(start_key, z, num_clusters=k, max_iterations=self.max_iter))
            if k * z.shape[1] <= MAX_POINTS:
                proof = certify(z, self.labels_, num_clusters=k)
                if proof.optimal:
                    return float(proof.inertia), float(proof.inertia), True
        else:
            chosen = np.asarray(jax.random.permutation(landmark_key, len(z))[:_LANDMARKS])
            gram = jnp.asarray(self._landmark_gram(z, chosen))
            values, vectors = map(np.asarray, top_eigenpairs(gram, max(_FEATURES, 2 * k)))
            floor = max(1e-5 * values[0], 1e-30)
            basis = vectors * (values > floor) / np.sqrt(np.maximum(values, floor))
            features = self._times(z, basis)
            result = kmeans(start_key, features, num_clusters=k, max_iterations=self.max_iter)
            self._keep(result)
            centroids = np.asarray(result.centroids, float)
            self._weights, self._norms = basis @ centroids.T, np.square(centroids).sum(axis=1)
            if space.kernel == "precomputed":
                z, kernel = np.arange(len(z)), Partial(_entries, z)
            else:
                kernel = space.function()
        gap = certified_gap(group_key, z, self.labels_, num_clusters=k, kernel=kernel)
        return float(gap.inertia), float(gap.lower_bound), False

    def _keep(self, result: Any) -> None:
        self.labels_ = np.array(result.labels)
        self.converged_, self.n_iter_ = bool(result.converged), int(result.num_iterations)

    def _landmark_gram(self, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Keep the rows of which centroids are combinations, and return their Gram matrix."""
        self._landmarks = rows if self._space.kernel == "precomputed" else z[rows]
        if not np.isfinite(gram := self._products(z[rows])).all():
            raise ValueError("The kernel overflows on X: scale X down, or raise the bandwidth")
        return gram

    def _products(self, z: np.ndarray) -> np.ndarray:
        if self._space.kernel == "precomputed":
            return z[:, self._landmarks]
        return np.asarray(self._space.function()(z, self._landmarks))

    def _times(self, z: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """The rows' products with the landmarks, times a matrix, a few rows at a time."""
        parts = chunks(len(z), len(self._landmarks))
        return np.concatenate([self._products(z[part]) @ matrix for part in parts])


def _entries(gram: Array, rows: Array, columns: Array) -> Array:
    """A precomputed matrix as a kernel, on points that are row numbers."""
    return gram[rows.astype(int), columns.astype(int).T]


def _means(x: np.ndarray, labels: np.ndarray, sizes: np.ndarray, origin: np.ndarray) -> np.ndarray:
    sums = np.stack([(x[labels == k] - origin).sum(axis=0) for k in range(len(sizes))])
    return origin + sums / np.maximum(sizes, 1)[:, None]
