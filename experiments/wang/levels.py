"""Do the two tests keep their level with unequal rows a subject, unequal arms and heavy tails?"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import ssml_jax as sj
from experiments.report import Run, show
from experiments.wang import arms

# Each subject's number of rows, and the degrees of freedom of the noise's t law.
ARMS = {
    "balanced": ([5] * 40, 1000),
    "7 with 2 rows, 33 with 20": ([2] * 7 + [20] * 33, 1000),
    "10 with 12 rows, 30 with 3": ([12] * 10 + [3] * 30, 1000),
    "10 with 1 row, 30 with 10": ([1] * 10 + [10] * 30, 1000),
    "the same under t3": ([1] * 10 + [10] * 30, 3),
    "the second under Cauchy": ([2] * 7 + [20] * 33, 1),
}
# The same, then the number of features and the factor by which the first subject is noisier.
TABLES = {
    "30 x 4 x 8": ([4] * 30, 1000, 8, 1),
    "30 x 4 x 8, one loud": ([4] * 30, 1000, 8, 10),
    "30 x 4 x 8, t3": ([4] * 30, 3, 8, 1),
    "10 x 4 x 60": ([4] * 10, 1000, 60, 1),
    "10 x 4 x 60, one loud": ([4] * 10, 1000, 60, 10),
    "2 to 8 views, Cauchy": ([2, 3, 5, 8] * 6, 1, 8, 1),
}


def noise(key: Array, df: int, shape: tuple[int, int]) -> Array:
    """Independent t draws, which are normal if df is large."""
    if df > 100:
        return jax.random.normal(key, shape)
    return jax.random.cauchy(key, shape) if df == 1 else jax.random.t(key, df, shape)


def two_arms(key: Array, design: str, effect: Array) -> dict[str, Array]:
    """The first ten subjects are one arm, and are shifted in each of ten features."""
    rows, df = ARMS[design]
    groups, keys = np.repeat(np.arange(len(rows)), rows), jax.random.split(key, 3)
    z = noise(keys[0], df, (len(rows), 10))[groups] + noise(keys[1], df, (len(groups), 10))
    z += 0.45 * effect * (groups < 10).astype(np.float32)[:, None]
    test = sj.energy_test(
        keys[2], z, groups < 10, groups=groups, num_groups=len(rows), num_permutations=99
    )
    return {"energy_test": test.rejects(0.05)}


def one_factor(key: Array, design: str, effect: Array) -> dict[str, Array]:
    """A subject's rows share one factor, which loads on every feature."""
    rows, df, dim, loudness = TABLES[design]
    groups, keys = np.repeat(np.arange(len(rows)), rows), jax.random.split(key, 3)
    x = noise(keys[0], df, (len(groups), dim)) * jnp.where(groups == 0, loudness, 1)[:, None]
    x += 0.5 * effect * jax.random.normal(keys[1], (len(rows), 1))[groups]
    rank = sj.choose_rank(keys[2], x, groups, num_groups=len(rows)).rank
    return {"choose_rank": jnp.where(rank < 0, jnp.nan, rank > 0)}


def main(run: Run) -> pd.DataFrame:
    """The size and the power of energy_test, choose_rank and permanova (1000 replicates)."""
    frame = pd.concat(
        run.sweep(fn, 1000, grid={"design": designs, "effect": [0.0, 1.0]}).to_frame()
        for fn, designs in [
            (two_arms, [*ARMS]),
            (one_factor, [*TABLES]),
            (arms.replicate, [*arms.DESIGNS]),
            (arms.uneven, [*arms.SPREADS]),
        ]
    )
    show("Rejections at the level 0.05", frame, ["output", "design"], "effect")
    run.save("levels", frame)
    return frame
