import matplotlib.pyplot as plt
import numpy as np
import pytest

import ssml_jax as sj
from ssml_jax import plot


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_a_sweep_has_its_means_and_bands_of_two_standard_errors(ax):
    result = sj.SweepResult({"y": np.array([[0.0, 2.0], [4.0, 8.0]])}, {"x": [1, 2]})
    assert plot.sweep(result, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [1, 6])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {-1, 3, 2, 10}


def test_an_extended_grid_is_drawn_in_order(ax):
    result = sj.SweepResult({"y": np.array([[2.0, 2.0], [1.0, 1.0]])}, {"x": [20, 10]})
    assert plot.sweep(result, ax=ax).lines[0].get_xydata().tolist() == [[10, 1], [20, 2]]


def test_the_spectrum_marks_the_rank(ax):
    kept, left = plot.spectrum([5, 3, 0.1, -0.1], 2, ax=ax).lines[:2]
    assert (list(kept.get_ydata()), list(left.get_xdata())) == ([5, 3], [3, 4])


def test_an_embedding_has_a_colour_for_each_subject(ax):
    a, b = plot.embedding([[0, 1, 9], [2, 3, 9], [4, 5, 9]], ["a", "b", "a"], ax=ax).collections
    assert (a.get_offsets().tolist(), b.get_label()) == ([[0, 1], [4, 5]], "b")


@pytest.mark.parametrize("rows", [6, 3000])
def test_distances_are_split_by_subject(ax, rows):
    subjects = np.arange(rows) % 2
    within, between = plot.distances(10.0 * subjects, subjects, ax=ax).containers
    assert within[0].get_height() == pytest.approx(1)
    assert between[-1].get_height() == pytest.approx(1)


def test_membership_is_sorted_by_label(ax):
    z = np.array([[0.5, 0, 0.5], [0, 1, 0], [0.5, 0, 0.5]])
    image = plot.membership(z, [0, 1, 0], ax=ax).images[0].get_array()
    assert image.tolist() == [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]
