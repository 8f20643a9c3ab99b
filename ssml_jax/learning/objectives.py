"""Each loss as a function of one minibatch of embedded pairs."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.checks import check_choice, check_count, check_unused
from ssml_jax._kernels.products import anchor_distances
from ssml_jax.learning import losses
from ssml_jax.learning.batches import Views, drop_single_rows

DISTANCE_LOSSES = ("contrastive", "triplet", "n_pair", "linear")
LOSSES = (*DISTANCE_LOSSES, "info_nce", "spectral_contrastive")
WITH_MARGIN = ("contrastive", "triplet", "n_pair", "info_nce")
NUM_NEGATIVES = 3
DEFAULT_TEMPERATURE = 0.5  # Of "info_nce".
_BATCH = 512  # Subjects, for a loss that takes its negatives from the whole batch.

Loss = str | Callable[[Array, Array], Array]


def read_arguments(given: dict[str, Any]) -> None:
    """Read a fit's ids, and take one of the library's loss functions for its name."""
    drop_single_rows(given)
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
    """A `loss`, on minibatches of `count` sets of `width` distinct subjects of the `views`."""

    loss: Loss
    views: Views
    width: int
    count: int
    raw_sums: bool

    @classmethod
    def of(
        cls,
        loss: Loss,
        views: Views,
        batch_size: int | None,
        usual: int,
        num_negatives: int,
        raw_sums: bool = False,
    ) -> "Objective":
        """Read the public arguments. `usual` is the default batch of a loss of distances."""
        if batch_size is not None:
            check_count("batch_size", batch_size, low=1 if loss in DISTANCE_LOSSES else 2)
        width, count = max(min(batch_size or _BATCH, len(views.counts)), 2), 1
        if loss in DISTANCE_LOSSES:
            width = 1 + (num_negatives if loss == "n_pair" else 1)
            count = -(-(batch_size or usual) // width)
        objective = cls(loss, views, width, count, raw_sums)
        views.check(objective.name, width)
        return objective

    @property
    def valid(self) -> Array:
        """Whether there are subjects enough for a minibatch."""
        return self.views.num_subjects >= self.width

    @property
    def of_distances(self) -> bool:
        """Whether the loss is one of Wang's, which see only distances."""
        return self.loss in DISTANCE_LOSSES

    def draw(self, key: Array) -> Array:
        """The row numbers of a minibatch."""
        return self.views.draw(key, self.width, self.count)

    @property
    def name(self) -> str:
        """The loss, for a message."""
        return "given" if callable(self.loss) else self.loss

    def value(self, anchors: Array, positives: Array, margin: Array) -> Array:
        """The loss of (width, count, K) embeddings. A set's other positives are the negatives."""
        if not self.of_distances:
            return self._of_embeddings(anchors[:, 0], positives[:, 0], margin)
        similar, dissimilar = anchor_distances(anchors, positives)
        if self.loss == "n_pair":
            return losses.n_pair_loss(similar, dissimilar, margin=margin)
        if self.loss == "triplet":
            return losses.triplet_loss(similar, dissimilar[..., 0], margin=margin)
        if self.loss == "linear":
            return losses.linear_loss(similar, dissimilar)
        # The paper's similar pairs are ordered, and its dissimilar pairs are not.
        m, total = (x.astype(similar.dtype) for x in (self.views.num_subjects, self.views.num_rows))
        weight = 2 * (total - m) / ((m - 1) * total) if self.raw_sums else 1.0
        return losses.contrastive_loss(similar, dissimilar, margin=margin, similar_weight=weight)

    def _of_embeddings(self, anchors: Array, positives: Array, margin: Array) -> Array:
        if self.loss == "info_nce":
            return losses.info_nce_loss(anchors, positives, temperature=margin)
        loss = self.loss if callable(self.loss) else losses.spectral_contrastive_loss
        if (value := jnp.asarray(loss(anchors, positives), anchors.dtype)).ndim:
            raise ValueError(f"loss returned the shape {value.shape}, but needs a scalar: its mean")
        return value
