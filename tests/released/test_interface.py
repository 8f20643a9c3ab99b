"""A program written against a release keeps working. Never regenerate a file here: add one."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

from tests.released.draws import draws
from tests.released.interface import describe

REQUIRED = repr(inspect.Parameter.empty)
# Each of these defaults means what it did, or is explained in the changelog.
NOW_NONE = {
    "ssml_jax.fit_metric": "weighting",
    "ssml_jax.spectral_metric": "shrinkage",
    "ssml_jax.wide_spectral_metric": "shrinkage",
    "ssml_jax.theory.loss_minimiser": "margin",
    "ssml_jax.theory.population_loss": "margin",
    "ssml_jax.estimators.compare_groups": "n_permutations",
}
CHANGED = dict.fromkeys(NOW_NONE.items(), "None") | {("ssml_jax.choose_rank", "num_flips"): "39"}


def breaks(old, new):
    """Whether some call that suited the old parameters means something else to the new."""
    positional = [p for p in old if p[1] != "KEYWORD_ONLY"]
    added = [p for p in new if p not in old]
    kept = new[: len(positional)] == positional and all(p in new for p in old)
    return not kept or any(p[2] == REQUIRED for p in added)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.json")), ids=lambda p: p.stem)
def test_every_released_name_takes_its_released_arguments(path):
    now, released = describe(), json.loads(path.read_text(encoding="utf-8"))
    for name, parameters in released.items():
        for p in parameters:
            p[2] = CHANGED.get((name, p[0]), p[2])
    assert not [name for name, old in released.items() if name not in now or breaks(old, now[name])]


def test_what_counts_as_a_break():
    a, b = (["a", "POSITIONAL_OR_KEYWORD", REQUIRED], ["b", "POSITIONAL_OR_KEYWORD", "1"])
    assert not breaks([a], [a, b])
    for old, new in [([a, b], [a]), ([a, b], [b, a]), ([b], [b, a]), ([b], [[*b[:2], "2"]])]:
        assert breaks(old, new)


def test_the_samplers_keep_their_draws():
    released = np.load(Path(__file__).with_name("712c394-draws.npz"))
    for name, x in draws().items():
        np.testing.assert_allclose(x, released[name], atol=1e-5 * np.abs(x).max(), err_msg=name)
