"""Minibatches of new subjects, from a function of the user's."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.arguments import same_constant
from ssml_jax._boundary.casts import ArrayLike
from ssml_jax._kernels import draws
from ssml_jax.learning.batches import two_distinct

Draw = Callable[[Array, int], ArrayLike]

_PAIR_KEY = 2**31 - 2  # Folded into a step's key. A user's `split` takes the lowest numbers.


@dataclass(frozen=True)
class Fresh:
    """An endless supply of subjects.

    Attributes:
        draw: `draw(key, count)` gives (count, n, ...) views. It is always asked for one minibatch,
            so it may sample a data set without replacement.
        origin: What is taken from every view, if anything.
    """

    draw: Draw
    origin: Array | None = None

    def views(self, key: Array, count: int) -> Array:
        """(count, n, ...) views."""
        try:
            views: Any = self.draw(key, count)
        except jax.errors.TracerArrayConversionError as error:
            raise ValueError(
                "draw passes a traced value to NumPy, as when it indexes a NumPy array. Convert "
                "your data with jnp.asarray first, and use jax.numpy inside draw."
            ) from error
        if not hasattr(views, "shape"):
            raise ValueError(
                f"draw returned a {type(views).__name__}, but needs to return one array of the "
                "shape (count, views, ...). Join separate views with jnp.stack(views, axis=1)."
            )
        if len(views.shape) < 3 or views.shape[0] != count or 0 in views.shape:
            raise ValueError(
                f"draw(key, {count}) returned the shape {views.shape}, but needs ({count}, views, "
                "features)"
            )
        if views.shape[1] < 2:
            raise ValueError("draw returned one view of each subject, but a loss needs at least 2")
        views = jnp.asarray(views)
        if self.origin is None:
            return views
        return views.astype(self.origin.dtype) - self.origin[None, None]

    def pairs(self, key: Array, width: int, count: int) -> Array:
        """(2, width, count, ...): `count` sets of `width` subjects, with two views each.

        Of two views the first is the anchor. Of more, two are taken at random.
        """
        views = self.views(key, size := width * count)
        if (n := views.shape[1]) > 2:
            bits = draws.bits(draws.fold_in(key, _PAIR_KEY), (2, size))
            places = two_distinct(bits[0], bits[1], n).T
            views = views[jnp.arange(size)[:, None], places.astype(jnp.int32)]
        return jnp.swapaxes(views, 0, 1).reshape(2, width, count, *views.shape[2:])

    def sample(self, key: Array, count: int, at_least: int) -> Array:
        """(m, n, ...) views of `at_least` so many subjects, drawn `count` at a time."""
        keys = draws.split(key, -(-at_least // count))
        batches = jax.lax.map(lambda key: self.views(key, count), keys)
        return batches.reshape(-1, *batches.shape[2:])

    def check(self, count: int) -> None:
        """Raise if `draw` gives the wrong shape, or takes its randomness from elsewhere."""
        views = functools.partial(self.views, count=count)
        traces = [jax.make_jaxpr(lambda: views(jax.random.key(0)))() for _ in range(2)]
        try:  # With out_axes=None, `vmap` raises unless the result is the same for all its inputs.
            jax.eval_shape(lambda: jax.vmap(views, out_axes=None)(jax.random.key(0)[None]))
        except (ValueError, NotImplementedError):
            if all(map(same_constant, traces[0].consts, traces[1].consts)):
                return
        raise ValueError(
            "draw ignores its key, or also draws with NumPy, so every step would get the same "
            "draws. Use only jax.random with that key, or pass the views themselves."
        )
