import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy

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


def test_a_heat_map_has_its_means_in_order_and_its_boundary(ax):
    draws = np.arange(12.0).reshape(3, 2, 2)
    result = sj.SweepResult({"y$": draws}, {"m": [100, 1, 10], "lam": [1.0, 2.0]})
    plot.heatmap(result, "y$", x="m", y="lam", boundary=lambda m: 2 / m, ax=ax)
    assert ax.collections[0].get_array().tolist() == [[4.5, 8.5, 0.5], [6.5, 10.5, 2.5]]
    np.testing.assert_allclose(ax.lines[0].get_xydata().prod(axis=1), 2)
    assert (ax.get_xscale(), ax.figure.axes[1].get_ylabel()) == ("log", r"y\$")
    with pytest.raises(ValueError, match="no axes"):
        plot.heatmap(result, "y$", x="m", y="n")


def test_a_qq_plot_lies_on_its_line_only_for_the_right_law(ax):
    draws = np.random.default_rng(0).chisquare(3, 5000)
    for law, right in [(scipy.stats.chi2(3), True), (None, False)]:
        x, y = plot.qq(sj.SweepResult({"q": draws}, {}), "q", law, ax=ax).lines[-1].get_data()
        assert (np.median(np.abs(x - y)) < 0.3) == right


def test_a_reference_line_has_its_slope(ax):
    result = sj.SweepResult({"y": np.array([[4.0, 4.0], [1.0, 1.0]])}, {"x": [1, 9]})
    x, y = np.log(plot.sweep(result, slope=-0.5, ax=ax).lines[-1].get_data())
    assert np.diff(y) / np.diff(x) == pytest.approx(-0.5) and ax.get_yscale() == "log"
