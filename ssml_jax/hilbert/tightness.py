"""Prove that a partition's membership matrix Z* is the relaxation's only solution.

Let P = I - Z*, and split A into C = PAP and G = A - C. Take i and j in different clusters, of the
sizes n_k and n_l. Z* is the only solution if there are a number t and a symmetric matrix Y = PYP,
which is zero within clusters, such that

    B_ij = (G_ii + G_jj) / 2 - G_ij + Y_ij - t (1 / n_k + 1 / n_l) / 2 >= 0,    C + Y < t P.

B is then a dual solution of equation 3.3 that is complementary to Z*. The two conditions are convex
in t and Y, so gradient steps on their violations find a proof wherever there is room for one.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from ssml_jax._kernels.factorisations import eigenpairs, eigenvalue_bounds
from ssml_jax._kernels.guards import epsilon, if_needed
from ssml_jax._kernels.products import einsum, matmul
from ssml_jax.hilbert.admm import Iterate
from ssml_jax.hilbert.gram import mean_weights
from ssml_jax.hilbert.problem import Problem

_MOST_STEPS, _MOST_WORK = 300, 2e10  # A step costs about n^3.


class _Search(NamedTuple):
    """Y and t, each with its last value, and by how much the last Y met both conditions."""

    y: Array
    t: Array
    last_y: Array
    last_t: Array
    slack: Array
    step: Array


def is_tight(problem: Problem, state: Iterate, labels: Array, blur: Array) -> Array:
    """Whether a proof was found for any matrix within `blur`. It is sought only if Z is near Z*."""
    given = problem.matrix, state.dual, state.membership, blur
    a, dual, solved, blur = jax.lax.stop_gradient(given)
    weights, n = mean_weights(labels, problem.most_clusters, a.dtype), len(a)
    apart, shares = labels[:, None] != labels[None], weights.sum(axis=1)
    z = jnp.where(apart, 0, shares[None])
    h = jnp.where(apart, shares[:, None] + shares[None], 0) / 2

    def centred(x: Array) -> Array:
        """PXP."""
        x = x - matmul(x, weights)[:, labels]
        return x - matmul(weights.T, x)[labels]

    def free_part(x: Array) -> Array:
        return centred(jnp.where(apart, x + x.T, 0) / 2)

    def proof(_: Array) -> Array:
        c = centred(a)
        g = a - c
        u, c = (jnp.diag(g)[:, None] + jnp.diag(g)[None]) / 2 - g, c - 2 * z

        def most_t(y: Array) -> Array:
            """The largest t that the first condition allows, less every margin for rounding."""
            entries = 32 * (jnp.abs(a).max() + jnp.abs(y).max()) / shares.min()
            rounding = epsilon(a) * (entries + 4 * (8 + math.sqrt(n)) * jnp.linalg.norm(c + y))
            ratios = (u + y) / jnp.where(apart, h, 1)
            return ratios.min(where=apart, initial=1) - rounding - 4 * blur

        def improve(x: _Search) -> _Search:
            values, vectors = eigenpairs(c + x.y)
            t = jnp.where(x.step == 0, (most_t(x.y) + values[0]) / 2, x.t)
            turn = x.step.astype(a.dtype)
            room = jnp.abs(t) * 0.03 * 0.98**turn  # Aim inside both conditions.
            over, short = relu(values - t + room), relu((t + room) * h - u - x.y)
            short = jnp.where(apart, short, 0)
            y = x.y + free_part(short - einsum("ik,jk->ij", vectors * over[None], vectors)) / 2
            t += (over.sum() - (short * h).sum()) / (2 * (n + jnp.square(h).sum()))
            ahead, slack = turn / (turn + 3), most_t(x.y) - values[0]
            y_next = jnp.where(slack > 0, x.y, free_part(y + ahead * (y - x.last_y)))
            return _Search(y_next, t + ahead * (t - x.last_t), y, t, slack, x.step + 1)

        limit, zero = min(max(int(_MOST_WORK / n**3), 4), _MOST_STEPS), jnp.zeros((), a.dtype)
        start = _Search(free_part(dual), zero, 0 * a, zero, zero, jnp.int32(0))
        y = jax.lax.while_loop(lambda x: (x.slack <= 0) & (x.step < limit), improve, start).y
        return eigenvalue_bounds(c + y)[0] < most_t(y)

    filled = weights.any(axis=0).sum(dtype=a.dtype) == problem.num_clusters
    # With one cluster, or one for each point, nothing else is feasible.
    only_one = (problem.num_clusters == 1) | (problem.num_clusters == n)
    near = jnp.square(solved - z).sum() < 0.05
    if state.pool is not None:  # A Z that cuts hold in place says nothing of the plain relaxation.
        near &= ~state.pool.multipliers.any()
    return filled & if_needed(filled & near & ~only_one, proof, only_one)
