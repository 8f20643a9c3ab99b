import doctest
import functools

import jax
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


def test_trajectories_have_their_means_bands_and_predictions(ax):
    draws = np.random.default_rng(0).uniform(1, 2, size=(2, 2, 40, 3))
    draws[1, 0, 0, 2] = np.nan
    result = sj.SweepResult({"u$": draws}, {"rate": [0.1, 0.2], "loss": ["_a", "b"]})
    options = {"x": [10, 20, 30], "at": {"loss": "_a"}, "ax": ax}
    plot.trajectories(result, "u$", predicted=lambda rate, loss: [rate] * 3, log="y", **options)
    good = draws[1, 0, 1:]
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [[10, 20, 30], good.mean(axis=0)])
    top = ax.collections[1].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((good.mean(axis=0) + 2 * scipy.stats.sem(good)).max())
    assert [x.get_ydata()[0] for x in ax.lines[2:]] == [0.1, 0.2]
    labels = [x.get_text() for x in ax.get_legend().get_texts()]
    assert labels == ["rate = 0.1", "rate = 0.2 (1 failed)", "predicted"]
    assert (ax.get_ylabel(), ax.get_xscale(), ax.get_yscale()) == (r"u\$", "linear", "log")

    ax.clear()
    plot.trajectories(result, "u$", show="spread", **options)
    top = ax.collections[1].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(np.quantile(good, 0.9, axis=0).max())
    ax.clear()
    plot.trajectories(result, "u$", show="replicates", **options)
    np.testing.assert_array_equal(ax.lines[7].get_ydata(), draws[0, 0, 7])
    for bad, message in [({"x": [1, 2]}, "has 3 positions"), ({"predicted": [1]}, "predicted has")]:
        with pytest.raises(ValueError, match=message):
            plot.trajectories(result, "u$", **options | bad)
    with pytest.raises(ValueError, match="needs to be a curve"):
        plot.trajectories(sj.SweepResult({"u": np.ones(3)}, {}), "u", ax=ax)


@pytest.mark.parametrize("name", plot.__all__)
def test_every_picture_takes_axes_and_labels_them(name, ax, standard_promotion):
    """It is drawn by its docstring's example."""
    picture = getattr(plot, name)
    names = {"jax": jax, "np": np, "sj": sj, "SweepResult": sj.SweepResult}
    names[name] = functools.partial(picture, ax=ax)
    for example in doctest.DocTestParser().get_examples(picture.__doc__):
        exec(example.source, names)
    assert ax.has_data() and ax.get_xlabel() and ax.get_ylabel()
