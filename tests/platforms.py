"""Run what only an accelerator would run, and the engine without its cutter, on the CPU."""

import contextlib
import dataclasses
from unittest import mock

import jax

from ssml_jax._boundary.programs import PROGRAMS
from ssml_jax.montecarlo.engine import plan
from ssml_jax.montecarlo.engine.pieces import cutter, graph

_FORMS = jax.make_user_context("cpu")  # JAX's caches keep each platform's traces apart.
_CUT = cutter.cut


def cutting(on):
    return mock.patch.object(cutter, "cut", _CUT if on else graph.whole)


def planned_for(platform):
    """Sweeps get the batches of this platform."""
    real = plan.hardware_of
    return mock.patch.object(
        plan, "hardware_of", lambda *x: dataclasses.replace(real(*x), platform=platform)
    )


@contextlib.contextmanager
def forms_of(platform):
    """The library's kernels take the forms that they have on this platform."""

    def choose(*arguments, default=None, **branches):
        return branches.get(platform, default)(*arguments)

    with (
        _FORMS(platform),
        mock.patch.object(jax.lax, "platform_dependent", choose),
        mock.patch.object(PROGRAMS, "_kept", {}),
    ):
        yield


@contextlib.contextmanager
def counted_waits():
    """A list that gains an entry at each test of an open loop or a branch, for all lanes."""
    waits, loop, branch = [], jax.lax.while_loop, jax.lax.cond

    def branching(*arguments):
        jax.debug.callback(lambda: waits.append(1))
        return branch(*arguments)

    def counting(needed, step, state):
        def counted_step(state):
            jax.debug.callback(lambda: waits.append(1))
            return step(state)

        jax.debug.callback(lambda: waits.append(1))  # The test that ends the loop.
        return loop(needed, counted_step, state)

    with _FORMS(object()), mock.patch.multiple(jax.lax, while_loop=counting, cond=branching):
        yield waits
    jax.effects_barrier()
