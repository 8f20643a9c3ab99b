"""Sums over R-hat's top eigenpairs, from the deterministic equivalent of its resolvent.

In the basis of B, R-hat is A - W for Wishart matrices with covariances diag(c) and t I, on nu1 and
nu2 degrees of freedom. Here t = sigma^2 / n, and c = lambda + t with lambda = 0 off the factors.
The diagonal of (z - R-hat)^-1 is near

    g_i(z) = 1 / (z - a c_i + b t),    1 / a = 1 - sum(c g) / nu1,    1 / b = 1 + t sum(g) / nu2.

The integral of f(z) g_i round the eigenvalues above a cut is the sum of f(value) u_i^2 over them.
docs/theory.md has the derivation. Each integrand below has lost a part whose integral is known, so
that a small error is never the difference of large numbers.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ssml_jax._kernels.guards import safe_divide
from ssml_jax.theory.quadratic import bisect

_NODES, _NEWTON_STEPS = 64, 3
# The slack in the count of eigenvalues above the cut, which is constant across a gap.
_SLACK = 0.01


@dataclass(frozen=True)
class Spectrum:
    """The K `signals` lambda and a last one of 0, how often each occurs, t, nu1 and nu2."""

    signals: Array
    counts: Array
    t: Array
    between: Array
    within: Array

    @property
    def far(self) -> Array:
        """A point beyond every eigenvalue."""
        c = self.signals + self.t
        return 2 * (jnp.sqrt(c.max()) + jnp.sqrt((self.counts * c).sum() / self.between)) ** 2

    def cut(self, rank: int) -> Array:
        """The positive x with `rank` eigenvalues above it, in the middle of any gap there."""
        edge = self.t * jnp.sqrt(self.counts.sum() / self.between)
        ends = jnp.log(jnp.maximum(self.signals[:-1].min(), edge) / 1000), jnp.log(self.far / 2)

        def place(count: Array) -> Array:
            return jax.lax.custom_root(
                lambda u: self.count_above(jnp.exp(u)) - count,
                ends[0],
                lambda surplus, _: bisect(lambda u: surplus(u) > 0, *ends, 20),
                lambda slope, change: change * safe_divide(1, slope(jnp.ones_like(change))),
            )

        # A has the rank nu1 at most, so with few subjects there is no eigenvalue below the gap.
        most = jnp.minimum(rank, self.between)
        counts = jnp.minimum(most + _SLACK, self.between - _SLACK / 4), most - _SLACK
        return jnp.exp(jax.vmap(place)(jnp.stack(counts)).mean())

    def count_above(self, x: Array) -> Array:
        """How many eigenvalues are above x."""
        inside, change, _, _ = self.sums_above(x)
        return (self.counts * (inside + change)).sum()

    def sums_above(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """For each i, sums of u_i^2 times 1, (value - lambda_i) and its square, above x.

        The first is in two parts: 1 or 0 by whether lambda_i is well above x, and the rest.
        """
        with jax.numpy_dtype_promotion("standard"):
            z, weights = _circle(x, self.far)
            shifts = self._shifts(z)
            z, signals = z[:, None], self.signals[None]
            g = 1 / (z - signals - shifts)
            inside = self.signals > 1.25 * x
            poles = jnp.where(inside, self.signals, 0)[None]
            change = (signals - poles + shifts) * g / (z - poles)
            integrands = change, shifts * g, shifts + shifts**2 * g
            sums = ((weights[:, None] * f).real.sum(axis=0) for f in integrands)
            return inside.astype(x.dtype), next(sums), next(sums), next(sums)

    def _shifts(self, nodes: Array) -> Array:
        """(a - 1) c - (b - 1) t at each node, by Newton's method from the last node's root."""
        c, t, nu1, nu2 = self.signals + self.t, self.t, self.between, self.within

        def solve(root: Array, z: Array) -> tuple[Array, Array]:
            def newton(_: Array, root: Array) -> Array:
                (alpha, beta), (a, b) = root, 1 + root
                g = 1 / (z - self.signals - (alpha * c - beta * t))
                terms = jnp.stack([c * g, t * g, (c * g) ** 2, c * t * g**2, (t * g) ** 2])
                cg, tg, cc, ct, tt = (self.counts[None] * terms).sum(axis=1)
                first, second = a * cg / nu1 - alpha, -b * tg / nu2 - beta
                p, q = (cg + a * cc) / nu1 - 1, -a * ct / nu1
                r, s = -b * ct / nu2, (b * tt - tg) / nu2 - 1
                step = jnp.stack([s * first - q * second, p * second - r * first])
                return root - step / (p * s - q * r)

            root = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, root)
            return root, root[0] * c - root[1] * t

        return jax.lax.scan(solve, jnp.zeros(2, nodes.dtype), nodes)[1]


def _circle(x: Array, far: Array) -> tuple[Array, Array]:
    """Nodes on the upper half of the circle from `far` to x, and weights for its whole integral.

    They are evenly spaced in the logarithm of the distance from either end, so the trapezoid rule
    converges exponentially however near to x an eigenvalue lies.
    """
    first, last = 6, jnp.log(x / far) - 8
    step = (first - last) / (_NODES - 1)
    s = 1j * jnp.exp(first - step * jnp.arange(_NODES, dtype=x.dtype))
    tails = jnp.ones(_NODES, x.dtype).at[jnp.array([0, -1])].set(-1 / jnp.expm1(-step))
    return x + (far - x) * s / (1 + s), 1j * (far - x) * s / (1 + s) ** 2 * tails * step / math.pi
