"""Each loss as a function of one minibatch of embedded pairs."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from ssml_jax._base.checks import check_choice, check_count, check_unused
from ssml_jax._base.products import einsum
from ssml_jax.learning import losses
from ssml_jax.learning.batches import Views, read_ids

DISTANCE_LOSSES = ("contrastive", "triplet", "n_pair", "linear")
LOSSES = (*DISTANCE_LOSSES, "info_nce", "spectral_contrastive")
WITH_MARGIN = ("contrastive", "triplet", "n_pair", "info_nce")
NUM_NEGATIVES = 3
DEFAULT_TEMPERATURE = 0.5  # Of "info_nce".
_BATCH = 512  # Subjects, for a loss that takes its negatives from the whole batch.

Loss = str | Callable[[Array, Array], Array]


def read_arguments(given: dict[str, Any]) -> None:
    """Read a fit's ids, and take one of the library's loss functions for its name."""
    read_ids(given)
    loss = given.get("loss")
    fn, fixed = (loss.func, loss.keywords) if isinstance(loss, functools.partial) else (loss, {})
    name = next((x for x in LOSSES if fn is getattr(losses, f"{x}_loss")), None)
    if name and set(fixed) <= {"margin", "temperature"}:
        for value in fixed.values():
            check_unused("the loss has its own", margin=given.get("margin"))
            given["margin"] = value
        given["loss"] = name
    elif callable(loss) and "dissimilar" in inspect.signature(loss).parameters:
        raise ValueError(
            "loss takes distances, but a function of your own is given two embeddings, as "
            f"loss(anchors, positives). Compute the distances inside it, or pass one of {LOSSES}."
        )


def check_options(loss: Loss, margin: Any, num_negatives: int, raw_sums: bool = False) -> None:
    """Raise for an unknown loss, or for an option that this one does not have."""
    if not callable(loss):
        check_choice("loss", loss, LOSSES)
    check_count("num_negatives", num_negatives)
    check_unused(
        "the loss is a function" if callable(loss) else f"the loss is {loss!r}",
        margin=None if loss in WITH_MARGIN else margin,
        num_negatives=None if loss == "n_pair" or num_negatives == NUM_NEGATIVES else num_negatives,
        raw_sums=None if loss == "contrastive" else raw_sums or None,
    )


@dataclass(frozen=True)
class Objective:
    """A `loss`, on minibatches of `count` sets of `width` distinct subjects."""

    loss: Loss
    width: int
    count: int

    @classmethod
    def of(
        cls, loss: Loss, views: Views, batch_size: int | None, usual: int, num_negatives: int
    ) -> "Objective":
        """Read the public arguments. `usual` is the default batch of a loss of distances."""
        if batch_size is not None:
            check_count("batch_size", batch_size, low=1 if loss in DISTANCE_LOSSES else 2)
        if loss not in DISTANCE_LOSSES:
            return cls(loss, max(min(batch_size or _BATCH, len(views.counts)), 2), 1)
        width = 1 + (num_negatives if loss == "n_pair" else 1)
        return cls(loss, width, -(-(batch_size or usual) // width))

    @property
    def name(self) -> str:
        """The loss, for a message."""
        return "given" if callable(self.loss) else self.loss

    def __call__(self, pairs: Array, margin: Array, similar_weight: Array | float = 1.0) -> Array:
        """The loss of (2, width, count, K) embeddings: the anchors, and then their positives."""
        if self.loss in DISTANCE_LOSSES:
            return self._of_distances(*_distances(*pairs), margin, similar_weight)
        anchors, positives = pairs[:, :, 0]
        if not callable(self.loss):
            if self.loss == "info_nce":
                return losses.info_nce_loss(anchors, positives, temperature=margin)
            return losses.spectral_contrastive_loss(anchors, positives)
        if (value := jnp.asarray(self.loss(anchors, positives), pairs.dtype)).ndim:
            raise ValueError(f"loss returned the shape {value.shape}, but needs a scalar: its mean")
        return value

    def _of_distances(
        self, similar: Array, dissimilar: Array, margin: Array, weight: Array | float
    ) -> Array:
        if self.loss == "n_pair":
            return losses.n_pair_loss(similar, dissimilar, margin=margin)
        if self.loss == "triplet":
            return losses.triplet_loss(similar, dissimilar[..., 0], margin=margin)
        if self.loss == "linear":
            return losses.linear_loss(similar, dissimilar)
        return losses.contrastive_loss(similar, dissimilar, margin=margin, similar_weight=weight)


def _distances(anchors: Array, positives: Array) -> tuple[Array, Array]:
    """Each anchor's distance to its own positive, and to the other subjects' on a last axis."""
    width = len(anchors)
    if width <= 8:
        rolled = (jnp.roll(positives, shift, axis=0) for shift in range(width))
        own, *rest = (jnp.square(anchors - x).sum(axis=-1) for x in rolled)
        return own, jnp.stack(rest, axis=-1)
    origin = anchors.mean(axis=0, keepdims=True)
    a, p = (jnp.swapaxes(x - origin, 0, 1) for x in (anchors, positives))
    lengths = jnp.square(a).sum(axis=2)[:, :, None] + jnp.square(p).sum(axis=2)[:, None]
    # An infinite distance takes the anchor's own positive out of the negatives.
    own = jnp.eye(width, dtype=bool)[None]
    others = jnp.where(own, jnp.inf, lengths - 2 * einsum("cik,cjk->cij", a, p))
    return jnp.square(a - p).sum(axis=2), others
