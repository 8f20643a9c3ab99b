"""Each loss as a function of one minibatch of embedded pairs."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.checks import check_choice, check_count, check_unused
from ssml_jax._kernels.products import anchor_distances
from ssml_jax.learning import losses
from ssml_jax.learning.batches import Views, drop_single_rows
from ssml_jax.learning.fresh import Fresh
from ssml_jax.learning.training import TrainingState


@dataclass(frozen=True)
class Kind:
    """What a fit has to know of a loss.

    Attributes:
        of_distances: Whether it takes `(similar, dissimilar)`, and not `(anchors, positives)`.
        gets_margin: Whether it takes a margin or a temperature.
        scale_free: Whether multiplying the distances and the margin alike only rescales it. The fit
            then works in a unit of its own, which would change the minimum of any other loss.
    """

    of_distances: bool
    gets_margin: bool
    scale_free: bool = False


# The loss of each name is the function `losses.<name>_loss`.
LOSSES = {
    "contrastive": Kind(of_distances=True, gets_margin=True, scale_free=True),
    "triplet": Kind(of_distances=True, gets_margin=True, scale_free=True),
    "n_pair": Kind(of_distances=True, gets_margin=True, scale_free=True),
    "linear": Kind(of_distances=True, gets_margin=False, scale_free=True),
    "info_nce": Kind(of_distances=False, gets_margin=True),
    "spectral_contrastive": Kind(of_distances=False, gets_margin=False),
}
NUM_NEGATIVES = 3
DEFAULT_TEMPERATURE = 0.5  # The temperature of "info_nce".
_KINDS = {("similar", "dissimilar"): "distances", ("anchors", "positives"): "embeddings"}
_BATCH = 512  # The default batch of a loss that takes its negatives from the whole batch.

Loss = str | Callable[..., Array]


@dataclass(frozen=True, eq=False)
class OwnLoss:
    """A user's function, whether it takes distances or embeddings, and if it gets the margin."""

    fn: Callable[..., Array]
    of_distances: bool
    gets_margin: bool

    def __call__(self, first: Array, second: Array, margin: Array) -> Array:
        options = {"margin": margin} if self.gets_margin else {}
        if (value := jnp.asarray(self.fn(first, second, **options), first.dtype)).ndim:
            raise ValueError(f"loss returned the shape {value.shape}, but needs a scalar: its mean")
        return value


def read_arguments(given: dict[str, Any]) -> None:
    """Read a fit's ids, its loss, and the fit that it resumes, of which it needs only the state.

    One of the library's loss functions stands for its name.
    """
    drop_single_rows(given)
    if (earlier := given.get("resume")) is not None:
        if not isinstance(getattr(earlier, "state", None), TrainingState):
            raise ValueError(f"resume is a {type(earlier).__name__}, but needs to be a fit")
        given["resume"] = earlier.state
    loss, kind = given.get("loss"), given.get("loss_of")
    fn, fixed = (loss.func, loss.keywords) if isinstance(loss, functools.partial) else (loss, {})
    name = next((x for x in LOSSES if fn is getattr(losses, f"{x}_loss")), None)
    if name and set(fixed) <= {"margin", "temperature"}:
        for value in fixed.values():
            check_unused("the loss has its own", margin=given.get("margin"))
            given["margin"] = value
        given["loss"] = loss = name
    if callable(loss):
        given["loss"] = _own_loss(loss, kind, set(fixed), given.get("margin") is not None)
    else:
        check_unused("the loss is the library's", loss_of=kind)


def _own_loss(fn: Callable[..., Array], kind: Any, fixed: set[str], has_margin: bool) -> OwnLoss:
    parameters = inspect.signature(fn).parameters
    first: Any = tuple(parameters)[:2]
    named = _KINDS.get(first)
    check_choice("loss_of", kind, (None, *_KINDS.values()))
    if len({named, kind} - {None}) != 1:
        raise ValueError(
            f"loss starts with the arguments {first} and loss_of is {kind!r}, so it is not plain "
            "what it takes. For squared distances, name them (similar, dissimilar) or pass "
            'loss_of="distances". For embeddings, name them (anchors, positives) or pass '
            'loss_of="embeddings".'
        )
    of_distances, margin = (named or kind) == "distances", parameters.get("margin")
    if margin is None or "margin" in fixed:
        return OwnLoss(fn, of_distances, False)
    return OwnLoss(fn, of_distances, of_distances or has_margin or margin.default is margin.empty)


def _kind(loss: Any) -> Kind:
    if isinstance(loss, OwnLoss):
        return Kind(loss.of_distances, loss.gets_margin)
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]


def takes_distances(loss: Loss) -> bool:
    """Whether a loss is Wang's kind."""
    return _kind(loss).of_distances


def takes_margin(loss: Loss) -> bool:
    """Whether the loss has a margin or a temperature for the fit to set."""
    return _kind(loss).gets_margin


def check_options(loss: Loss, margin: Any, num_negatives: Any, raw_sums: bool = False) -> None:
    """Raise for an unknown loss, or for an option that this one does not have."""
    if num_negatives is not None:
        check_count("num_negatives", num_negatives)
    several = loss == "n_pair" or (callable(loss) and takes_distances(loss))
    name = "a function that does not take it" if callable(loss) else repr(loss)
    check_unused(
        f"the loss is {name}",
        margin=None if takes_margin(loss) else margin,
        num_negatives=None if several else num_negatives,
        raw_sums=None if loss == "contrastive" else raw_sums or None,
    )


@dataclass(frozen=True)
class Objective:
    """A `loss`, on minibatches of `count` sets of `width` distinct subjects of the `views`.

    If it `lists_negatives`, a user's loss gets an anchor's negatives on a last axis.
    """

    loss: Loss
    views: Views | Fresh
    width: int
    count: int
    raw_sums: bool
    lists_negatives: bool

    @classmethod
    def of(
        cls,
        loss: Loss,
        views: Views | Fresh,
        batch_size: int | None,
        usual: int,
        num_negatives: int | None,
        raw_sums: bool = False,
    ) -> "Objective":
        """Read the public arguments. `usual` is the default number of anchors."""
        if batch_size is not None:
            check_count("batch_size", batch_size, low=1 if takes_distances(loss) else 2)
        most = max(views.most_subjects, 2) if isinstance(views, Views) else None
        if takes_distances(loss):
            width = 1 + (num_negatives or (NUM_NEGATIVES if loss == "n_pair" else 1))
            count = -(-(batch_size or usual) // width)
        else:
            check_count("batch_size", batch_size or 2, high=most, of="the number of subjects")
            width = batch_size or min(_BATCH, most or _BATCH)
            count = usual // _BATCH if callable(loss) and not batch_size and usual > 1024 else 1
        objective = cls(loss, views, width, count, raw_sums, num_negatives is not None)
        if isinstance(views, Views):
            views.check(objective.name, width)
        else:
            check_unused("fresh data have no number of pairs", raw_sums=raw_sums or None)
            views.check(objective.size)
        return objective

    @property
    def size(self) -> int:
        """The number of anchors in a minibatch."""
        return self.width * self.count

    @property
    def valid(self) -> Array | bool:
        """Whether there are subjects enough for a minibatch."""
        return isinstance(self.views, Fresh) or self.views.num_subjects >= self.width

    @property
    def scale_free(self) -> bool:
        """Whether the loss is one of Wang's, which are the same in any unit of distance."""
        return _kind(self.loss).scale_free

    def pairs(self, key: Array) -> Array:
        """A minibatch (2, width, count, ...): the anchors, and their positives."""
        return self.views.pairs(key, self.width, self.count)

    @property
    def name(self) -> str:
        """The loss, for a message."""
        return "given" if callable(self.loss) else self.loss

    def value(self, anchors: Array, positives: Array, margin: Array) -> Array:
        """The loss of (width, count, K) embeddings. A set's other positives are the negatives."""
        if not takes_distances(self.loss):
            return self._of_embeddings(anchors, positives, margin)
        similar, dissimilar = anchor_distances(anchors, positives)
        if callable(self.loss):
            return self._of_own(self.loss, similar, dissimilar, margin)
        if self.loss == "n_pair":
            return losses.n_pair_loss(similar, dissimilar, margin=margin)
        if self.loss != "contrastive":
            return self._named(similar, dissimilar[..., 0], margin)
        weight: Any = 1.0
        if self.raw_sums and isinstance(views := self.views, Views):
            # The paper's similar pairs are ordered, and its dissimilar pairs are not.
            m, total = (x.astype(similar.dtype) for x in (views.num_subjects, views.num_rows))
            weight = 2 * (total - m) / ((m - 1) * total)
        return losses.contrastive_loss(similar, dissimilar, margin=margin, similar_weight=weight)

    def _named(self, first: Array, second: Array, margin: Array) -> Array:
        options = {"margin": margin} if takes_margin(self.loss) else {}
        return getattr(losses, f"{self.loss}_loss")(first, second, **options)

    def _of_embeddings(self, anchors: Array, positives: Array, margin: Array) -> Array:
        if self.loss == "info_nce":
            return losses.info_nce_loss(anchors[:, 0], positives[:, 0], temperature=margin)
        if not callable(self.loss):
            return self._named(anchors[:, 0], positives[:, 0], margin)
        if self.count == 1:
            return self.loss(anchors[:, 0], positives[:, 0], margin)
        return jax.vmap(self.loss, (1, 1, None))(anchors, positives, margin).mean()

    def _of_own(self, loss: Any, similar: Array, dissimilar: Array, margin: Array) -> Array:
        """A user's loss of distances, with an entry or a row for each anchor."""
        if self.width > 8:  # The kernel then keeps each anchor's own positive, at infinity.
            places = jnp.arange(self.width)
            others = (places[:, None] + places[None, 1:]) % self.width
            dissimilar = jnp.take_along_axis(dissimilar, others[None], axis=2)
        similar, dissimilar = similar.ravel(), dissimilar.reshape(similar.size, -1)
        dissimilar = dissimilar if self.lists_negatives else dissimilar[:, 0]
        return loss(similar, dissimilar, margin)
