"""Choose the number of factors, which Wang's Algorithm 1 takes as known."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_points
from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.ids import as_subjects
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax._boundary.roles import Ids, PerRow, Rows
from ssml_jax._boundary.shifts import Shift
from ssml_jax._kernels import draws
from ssml_jax._kernels.factorisations import eigenpairs
from ssml_jax._kernels.guards import all_finite, only_if, safe_divide
from ssml_jax._kernels.origins import centre
from ssml_jax._kernels.products import matmul, scatter
from ssml_jax._kernels.subjects import Subjects
from ssml_jax._kernels.whitening import floored_whitener, shrunk
from ssml_jax.metric.wide import row_coordinates

NUM_FLIPS = 39


@printed_briefly
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RankChoice:
    """The result of `choose_rank`.

    Attributes:
        rank: How many eigenvalues are above the threshold.
        eigenvalues: (min(N, d, num_groups),) descending: each direction's share of scatter that is
            between samples.
        threshold: The largest such share in any sign flip, allowing for the flip's centring.
    """

    rank: Array
    eigenvalues: Array
    threshold: Array


@compiled("num_groups", "num_flips", shifts=[Shift(("x",))], squared="x")
def choose_rank(
    key: Array,
    x: Rows,
    groups: Ids,
    *,
    num_groups: int,
    num_flips: int = NUM_FLIPS,
    shrinkage: ArrayLike | None = None,
    where: PerRow | None = None,
) -> RankChoice:
    """Count the eigenvalues of SSB against SSB + SSW that no random sign flip reaches.

    Flipping the signs of some views removes what a sample's views share, and keeps each view's
    size. So the test allows heavy tails, and noise whose level varies by sample. The true mean is
    unknown, so the views that a flip turns and those that it leaves are centred separately, and
    the flip is compared with the same views unflipped. Under symmetric noise the two have one law.
    The test misses weak factors, and finds one in pure noise with a chance of about
    1 / (1 + num_flips) for each shrinkage that it tries. It is beyond Wang's paper.

    Args:
        key: Draws the signs.
        x: (N, d), one view a row. With d > N no d x d matrix is formed.
        groups: (N,) each row's subject.
        num_groups: An upper bound on m.
        num_flips: How many to draw.
        shrinkage: Of SSB + SSW towards a multiple of I. By default 0 and 0.9 are both tried, and
            the larger rank is taken. The first finds a factor in quiet features whatever their
            units, and the second needs fewer subjects.
        where: (N,) booleans. Rows marked False are left out.

    >>> model = factor_model(jax.random.key(0), dim=5, eigenvalues=[4.0, 1.0])
    >>> x = sample_views(jax.random.key(1), model, num_samples=200, num_views=4).reshape(800, 5)
    >>> int(choose_rank(jax.random.key(2), x, jnp.arange(800) // 4, num_groups=200).rank)
    2
    """
    x = as_points("x", x)
    check_count("num_flips", num_flips)
    subjects = as_subjects(groups, num_groups, len(x), where)
    num_samples = (subjects.counts > 0).sum(dtype=jnp.int32)
    valid = subjects.valid & (num_samples > 1) & (subjects.counts > 1).any()
    x, _ = centre(x, subjects.used)
    x = safe_divide(x, jnp.abs(x).max())
    return only_if(valid, sign_flip_test(key, x, subjects, num_flips, shrinkage))


def sign_flip_test(
    key: Array, x: Array, subjects: Subjects, num_flips: int, shrinkage: ArrayLike | None = None
) -> RankChoice:
    """`choose_rank` for centred rows of a usual scale, with zeros in those that do not count."""
    dim, x = x.shape[1], row_coordinates(jax.lax.stop_gradient(x))
    heads = draws.uniform(key, (num_flips, len(x)), jnp.float32) < 0.5
    if shrinkage is not None:
        return _test(x, subjects, heads, jnp.asarray(shrinkage, x.dtype), dim)
    # With no shrinkage and as many features as rows within subjects, every share is 1.
    shrinkages = jnp.array([0.0, 0.9] if len(x) > dim + 2 else [0.9], x.dtype)
    choices = jax.lax.map(lambda g: _test(x, subjects, heads, g, dim), shrinkages)
    usable = (shrinkages[0] > 0) | (jnp.maximum(subjects.counts - 1, 0).sum() > dim)
    first = usable & (choices.rank[0] >= choices.rank[-1])
    return jax.tree.map(lambda x: jnp.where(first, x[0], x[-1]), choices)


def _test(x: Array, subjects: Subjects, heads: Array, shrinkage: Array, dim: int) -> RankChoice:
    """The sign-flip test at one shrinkage, given centred rows and the (flips, rows) masks."""
    counts, num_flips = subjects.counts.astype(x.dtype), len(heads)
    total = scatter(x)  # No flip changes it, so the views are whitened once.
    white = matmul(x, floored_whitener(shrunk(total, shrinkage, dim), total)[0])

    def shares(turn: tuple[Array, Array]) -> Array:
        """The spectrum once each side of a split is centred, with one side flipped or not."""
        heads, flipped = turn
        side = centre(heads.astype(x.dtype)[:, None], subjects.used)[0][:, 0]
        side = safe_divide(side, jnp.linalg.norm(side))
        step = matmul(side, white)
        signs = jnp.where(flipped & heads, -1, 1).astype(x.dtype)
        views = signs[:, None] * (white - jnp.outer(side, step))
        rows = safe_divide(subjects.sums(views), jnp.sqrt(counts)[:, None])
        # That takes step step' from the total, so whiten for it.
        root = jnp.sqrt(jnp.maximum(1 - (1 - shrinkage) * jnp.square(step).sum(), 1e-3))
        rows += jnp.outer(matmul(rows, step), step) * (1 - shrinkage) / (root * (1 + root))
        between = scatter(rows if len(rows) > rows.shape[1] else rows.T)
        return eigenpairs(between)[0]

    splits = jnp.concatenate([jnp.zeros_like(heads[:1]), heads, heads])
    turns = splits, jnp.arange(1 + 2 * num_flips) > num_flips
    spectra = jax.lax.map(shares, turns)
    unflipped, flipped = spectra[1:, 0].reshape(2, num_flips)
    threshold = spectra[0, 0] + (flipped - unflipped).max()
    choice = RankChoice((spectra[0] > threshold).sum().astype(jnp.int32), spectra[0], threshold)
    return only_if(all_finite(total, spectra), choice)
