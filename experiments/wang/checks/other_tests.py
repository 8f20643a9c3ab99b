"""Section 4.2's other distance tests: do they too keep their level, and gain from D**?"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ssml_jax as sj
from experiments.report import Run, control, panels
from ssml_jax import plot
from ssml_jax.verdicts import Verdict, mean

SIZE, DIM, PERMUTATIONS = 40, 100, 99
ARMS = np.arange(SIZE) * 2 // SIZE
TESTS = ("energy, exponent 1", "PERMANOVA", "Friedman and Rafsky")


def spanning_tree(squares: Array) -> Array:
    """The adjacency matrix of the minimum spanning tree, by Prim's method."""

    def grow(inside: Array, _: None) -> tuple[Array, Array]:
        edge = jnp.where(inside[:, None] & ~inside, squares, jnp.inf).argmin()
        return inside.at[edge % SIZE].set(True), edge

    edges = jax.lax.scan(grow, jnp.arange(SIZE) == 0, length=SIZE - 1)[1]
    return jnp.zeros(SIZE * SIZE).at[edges].set(1).reshape(SIZE, SIZE)


def rejections(key: Array, z: Array) -> list[Array]:
    """Each test at the level 0.05. With equal arms PERMANOVA ranks by the squares within arms."""
    gram = sj.linear_gram(z)
    squares = jnp.diag(gram)[:, None] + jnp.diag(gram) - 2 * gram
    labellings = jax.random.permutation(key, jnp.tile(ARMS, (PERMUTATIONS, 1)), 1, independent=True)
    signs = 2.0 * jnp.concatenate([ARMS[None], labellings]) - 1
    found = [sj.energy_test(key, z, ARMS, exponent=1, num_permutations=PERMUTATIONS).rejects()]
    for likeness in (-squares, spanning_tree(squares)):
        alike = ((signs @ likeness) * signs).sum(axis=1)
        found.append((alike >= alike[0]).sum() <= (1 + PERMUTATIONS) // 20)
    return [x.astype(float) for x in found]


def other_tests(run: Run) -> list[Verdict]:
    """The level and the power of three tests. The control is a metric on the wrong directions."""
    model = sj.factor_model(run.key, dim=DIM, eigenvalues=[1.0, 1.0])
    wrong = sj.factor_model(jax.random.fold_in(run.key, 1), dim=DIM, eigenvalues=[1.0, 1.0])
    metrics = {"D**": sj.target_metric(model), "wrong": sj.target_metric(wrong)}

    def replicate(key: Array, shift: Array) -> dict[str, Array]:
        data_key, test_key = jax.random.split(key)
        means = [[0, 0], [shift, 0]]
        x = sj.sample_classes(data_key, model, class_sizes=[SIZE // 2] * 2, class_means=means)[0]
        points = {"Euclidean": x} | {name: metric.transform(x) for name, metric in metrics.items()}
        return {
            f"{test}: {name}": rejected
            for name, z in points.items()
            for test, rejected in zip(TESTS, rejections(test_key, z), strict=True)
        }

    result = run.sweep(replicate, 3000, grid={"shift": [0.0, 1.0, 2.0]})
    figure, axes = panels("Section 4.2: three more distance tests", 3, sharey=True)
    rows = []
    for ax, test in zip(axes, TESTS, strict=True):
        names = {f"{test}: {name}": {"label": name} for name in ("Euclidean", *metrics)}
        plot.sweep(result, outputs=names, ax=ax).set(title=test, ylabel="power")
        plain, learnt, misled = (result.values[name] for name in names)
        rows += [
            Verdict(f"{test}: the size under D**", mean(learnt[0]), "<=", 0.05, 0.03),
            Verdict(f"{test}: the gain in power from D**", mean((learnt - plain)[-1]), ">=", 0),
            control(
                f"{test}: from a metric on wrong directions", mean((misled - plain)[-1]), ">=", 0
            ),
        ]
    run.save_picture("other_tests", figure)
    return rows
