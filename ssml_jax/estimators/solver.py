"""How `SDPKMeans` runs the relaxation: with a progress bar, a clock, and a corrected diagonal."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from ssml_jax._boundary.jit import compiled
from ssml_jax.hilbert.curve_gaps import relabelled
from ssml_jax.hilbert.cutting_planes import before_rounds, next_round
from ssml_jax.hilbert.problem import room_for
from ssml_jax.hilbert.sdp import relaxation
from ssml_jax.hilbert.solution import SDPClustering


@dataclass(frozen=True)
class Solver:
    """The options of `sdp_kmeans`, a `deadline` for the cuts, and whether to show `progress`.

    `corrected` maps the Gram matrix to one that is better for finding the labels.
    """

    count: int
    tol: float
    max_iterations: int
    debias: bool
    cuts: bool
    deadline: float
    progress: bool
    corrected: Callable[[Array], Array] | None

    def __call__(self, key: Array, gram: Array) -> SDPClustering:
        """The labels, and the bound for this Gram matrix."""
        run = self._with_cuts(key, gram) if self.cuts else self._plain(key, gram)
        if self.corrected is None or self.debias:  # Debiasing leaves no diagonal to correct.
            return run
        better = self.corrected(gram)
        return relabelled(run, self._plain(key, better).labels, gram, better, room_for(self.count))

    def _plain(self, key: Array, gram: Array) -> SDPClustering:
        problem = gram, self.count, self.tol, self.max_iterations
        return _without_tightness(key, *problem, room=room_for(self.count), debias=self.debias)

    def _with_cuts(self, key: Array, gram: Array) -> SDPClustering:
        """The rounds of `sdp_kmeans(cuts=True)`, with a look at the clock after each."""
        choices = room_for(self.count), self.debias
        state = before_rounds(gram, self.count, *choices)
        with tqdm(
            desc="Cuts", unit=" rounds", delay=2, leave=False, disable=not self.progress
        ) as bar:
            while not np.asarray(state.done):
                state = next_round(
                    key, gram, self.count, self.tol, self.max_iterations, state, *choices
                )
                bar.set_postfix_str(f"gap {float(state.best.gap):.3%}", refresh=False)
                bar.update()
                if time.monotonic() >= self.deadline:
                    break
        return state.best


@compiled("room", "debias")
def _without_tightness(
    key: Array, gram: Array, count: int, tol: float, max_iterations: int, room: int, debias: bool
) -> SDPClustering:
    """The estimator reports no `tight`, so the search for that proof need not be compiled."""
    run = relaxation(key, gram, count, tol, max_iterations, room, debias)
    return replace(run, tight=jnp.asarray(False))
