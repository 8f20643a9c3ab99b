"""Designs with several arms, for the size and the power of `permanova`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj

DIM = 10


def _between(sizes: list[int], visits: list[int]) -> dict[str, Any]:
    arms = np.repeat(np.arange(len(sizes)), sizes)
    groups = np.repeat(np.arange(len(arms)), np.array(visits)[arms])
    return {"groups": groups, "labels": arms[groups]}


def _within(visits: list[int]) -> dict[str, Any]:
    labels = np.repeat(np.arange(len(visits)), visits)
    return {"groups": np.repeat(np.arange(15), len(labels)), "labels": np.tile(labels, 15)}


def _with_covariate(design: dict[str, Any]) -> dict[str, Any]:
    """A covariate that goes with the labels, and varies both between and within subjects."""
    rng, groups = np.random.default_rng(0), design["groups"]
    values = rng.normal(size=len(groups))[groups] + rng.normal(size=len(groups)) + design["labels"]
    return design | {"covariates": values.astype(np.float32)}


def _with_strata(design: dict[str, Any]) -> dict[str, Any]:
    chances = np.random.default_rng(0).random(len(design["groups"]))[design["groups"]]
    return design | {"strata": (chances < 0.3 + 0.2 * design["labels"]).astype(np.int32)}


DESIGNS = {
    "10 and 30 subjects, of 1 and 10 rows": _between([10, 30], [1, 10]),
    "10 and 30 subjects, of 12 and 3 rows": _between([10, 30], [12, 3]),
    "6, 12 and 30 subjects, of 1, 4 and 10 rows": _between([6, 12, 30], [1, 4, 10]),
    "Three unequal arms, and a covariate": _with_covariate(_between([8, 12, 24], [1, 4, 8])),
    "Three unequal arms, and strata": _with_strata(_between([8, 12, 24], [1, 4, 8])),
    "15 subjects, paired, with 1 and 7 rows": _within([1, 7]),
    "15 subjects, three labels of 1, 2 and 5 rows": _within([1, 2, 5]),
    "The same, and a covariate": _with_covariate(_within([1, 2, 5])),
}


def replicate(key: Array, design: str, effect: Any) -> dict[str, Array]:
    """One test, in which each arm's mean is moved by `effect` along an axis of its own."""
    given, keys = DESIGNS[design], jax.random.split(key, 3)
    groups, labels = given["groups"], given["labels"]
    sizes: Any = {"num_groups": int(groups.max()) + 1, "num_labels": int(labels.max()) + 1}
    x = 0.7 * jax.random.normal(keys[0], (sizes["num_groups"], DIM))[groups]
    x += jax.random.normal(keys[1], x.shape) + effect * jnp.eye(3, DIM)[labels]
    for name in {"covariates", "strata"} & set(given):
        x += 2 * jnp.asarray(given[name], x.dtype)[:, None]
    test = sj.permanova(keys[2], x, **given, **sizes, num_permutations=199)
    return _rejections(test)


# The sizes of two arms, the features, whether they are lognormal, and the first arm's spread.
SPREADS = {
    "2 and 20, the first 3 times as wide": (2, 20, 3, False, 3),
    "3 and 20": (3, 20, 3, False, 1),
    "5 and 20, the first 3 times as wide": (5, 20, 1, False, 3),
    "10 and 40, lognormal": (10, 40, 1, True, 1),
    "10 and 40, lognormal, the first 3 times as wide": (10, 40, 1, True, 3),
    "The same with 3 features": (10, 40, 3, True, 3),
    "The same with 10 features": (10, 40, 10, True, 3),
    "5 and 40, with 100 features": (5, 40, 100, False, 1),
}


def uneven(key: Array, design: str, effect: Any) -> dict[str, Array]:
    """One test of single rows, in which the first arm's mean is moved by `effect` of its spread."""
    (few, many, dim, skewed, spread), keys = SPREADS[design], jax.random.split(key)
    first, x = np.arange(few + many) < few, jax.random.normal(keys[0], (few + many, dim))
    x = (jnp.exp(x) - math.exp(0.5)) / math.sqrt(math.e * (math.e - 1)) if skewed else x
    x = jnp.where(first[:, None], spread * (x + effect / dim**0.25), x)
    return _rejections(sj.permanova(keys[1], x, first, num_labels=2, num_permutations=199))


def _rejections(test: Any) -> dict[str, Array]:
    pvalues = {"permanova": test.pvalue, "spreads": test.spread_pvalue}
    return {name: sj.EnergyTest(test.statistic, x).rejects(0.05) for name, x in pvalues.items()}
