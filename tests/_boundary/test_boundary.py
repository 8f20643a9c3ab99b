"""Data as people hold it give the clean result, or a message with the cause and the remedy."""

import dataclasses
import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import ssml_jax as sj
from ssml_jax._boundary import programs
from ssml_jax._boundary.ids import numbered
from ssml_jax._boundary.jit import compiled
from ssml_jax._boundary.roles import Rows
from ssml_jax.montecarlo.engine.pieces import Recording, needs_tree_reductions
from tests.helpers import KEY, assert_trees_close, blobs

X, Y = blobs(0, 24, clusters=2, dim=6, separation=12)
X, GROUPS = np.round(X.astype(float) * 64) / 64, np.arange(24) // 3
GRID = 60.0 * np.arange(6)
SHIFT_FREE = {
    "energy": lambda x: sj.energy_statistic(x, Y),
    "gram": sj.linear_gram,
    "rbf": lambda x: sj.rbf_gram(x, x[:3], bandwidth=2.0),
    "certify": lambda x: sj.certify(x, Y, num_clusters=2).optimal,
    "knn": lambda x: sj.knn_predict(x, Y, x + 1, num_neighbors=3, num_classes=2),
    "lloyd": lambda x: sj.lloyd(x, x[:3]).inertia,
    "moments": lambda x: sj.view_moments(x.reshape(8, 3, 6)).within,
    "l2_points": lambda x: sj.l2_points(X, GRID + x[0, 0]),
    "sobolev_gram": lambda x: sj.sobolev_gram(x, GRID + x[0, 0]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SHIFT_FREE)
def test_an_offset_of_epoch_seconds_costs_nothing(name):
    assert_trees_close(SHIFT_FREE[name](X + 1.7e9), SHIFT_FREE[name](X), 1e-3)


def test_a_result_that_moves_with_the_data_is_moved_back():
    np.testing.assert_allclose(
        sj.view_moments(X.reshape(8, 3, 6) + 1e3).mean, X.mean(0) + 1e3, 1e-6
    )
    assert sj.lloyd([1000.0, 1001, 1009, 1010], [1000.0, 1001]).centroids.tolist() == [
        [1000.5],
        [1009.5],
    ]


def test_tables_in_different_orders_are_refused():
    frame, arms = pd.DataFrame(X), pd.Series(Y)
    with pytest.raises(ValueError, match=r"different orders. Pass y.loc\[z.index\]"):
        sj.energy_test(KEY, frame, arms.sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="columns in different orders"):
        sj.knn_predict(frame, Y, frame.iloc[:, ::-1], num_neighbors=3, num_classes=2)
    assert sj.energy_statistic(frame, arms.set_axis(range(50, 74))) == sj.energy_statistic(X, Y)


def with_cell(value):
    x = X.astype(object if value is pd.NA else float)
    x[5, 2] = value
    return x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: sj.knn_predict(X, 2 * Y - 1, X, num_neighbors=3, num_classes=2),
            r"y\[0\] is -1.*unique",
        ),
        (lambda: sj.group_moments(X, GROUPS, num_groups=7), r"groups\[21\] is 7.*0 to 6"),
        (lambda: sj.linear_gram(with_cell(np.nan)), r"x\[5, 2\] is nan"),
        (lambda: sj.linear_gram(with_cell(pd.NA)), r"x\[5, 2\] is nan"),
        (
            lambda: sj.linear_gram(pd.DataFrame(with_cell(np.nan), dtype="Float64")),
            r"x\[5, 2\] is nan",
        ),
        (lambda: sj.linear_gram(with_cell(1e8)), r"x\[5, 2\] is so far"),
        (lambda: sj.linear_gram(X + 1e9 * Y[:, None]), "float32 can hardly tell apart"),
    ],
)
def test_a_warning_names_the_cause(call, message):
    with pytest.warns(UserWarning, match=message):
        call()


def test_rows_that_are_left_out_need_no_warning():
    with warnings.catch_warnings(action="error"):
        moments = sj.group_moments(with_cell(np.nan), GROUPS, num_groups=8, where=GROUPS != 1)
    assert moments.num_samples == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.kmeans(0, X, num_clusters=2), r"jax.random.key\(0\)"),
        (lambda: sj.kmeans(np.random.default_rng(), X, num_clusters=2), "needs to be a JAX key"),
        (lambda: sj.linear_gram(scipy.sparse.csr_matrix(X)), r"x.toarray\(\)"),
        (lambda: sj.linear_gram(pd.DataFrame({"a": [1.0], "b": [pd.Timestamp(0)]})), "holds times"),
        (lambda: sj.identify(X[:5], X[:7], threshold=1.0), r"probes\[:, None\]"),
        (lambda: sj.Metric(jnp.ones((3, 6, 2)), jnp.ones((3, 2))).transform(X), "stack of metrics"),
    ],
)
def test_an_error_names_the_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_stack_of_metrics_has_a_stack_of_matrices():
    factors = X.reshape(4, 6, 6)[..., :2].astype(np.float32)
    np.testing.assert_allclose(sj.Metric(factors, factors[:, 0]).matrix, factors @ factors.mT, 1e-5)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["weights"], meta_fields=[])
@dataclasses.dataclass
class Weighted:
    weights: jax.Array

    def __call__(self, a, b):
        return sj.linear_gram(a * self.weights[None], b * self.weights[None], center=False)


def test_a_callable_pytree_brings_its_weights():
    def inertia(weight):
        kernel = Weighted(jnp.full(6, weight, jnp.float32))
        return float(sj.certified_gap(KEY, X, Y, num_clusters=2, kernel=kernel).inertia)

    assert inertia(3.0) == pytest.approx(9 * inertia(1.0), rel=1e-4)


def test_old_programs_are_dropped(monkeypatch):
    monkeypatch.setattr(programs, "MAX_EQUATIONS", 100)
    monkeypatch.setattr(programs.PROGRAMS, "_kept", {})
    for size in range(1, 12):
        assert sj.linear_loss(np.ones(size, np.float32), np.zeros(size, np.float32)) == 1
    assert 0 < len(programs.PROGRAMS._kept) < 8


def test_a_nested_list_may_hold_traced_numbers():
    gram = jax.jit(lambda a: sj.linear_gram([[0.0, 0.0], [a, 0.0]]))(2.0)
    assert gram.tolist() == [[1, -1], [-1, 1]]


BY_SUBJECT = {
    "group_moments": lambda ids: sj.group_moments(X, ids, num_groups=8),
    "reliability": lambda ids: sj.reliability(X, ids, num_groups=8),
    "energy_test": lambda ids: sj.energy_test(KEY, X, GROUPS % 2, groups=ids, num_groups=8),
    "verification_scores": lambda ids: sj.verification_scores(X, ids),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BY_SUBJECT)
def test_concrete_ids_of_any_kind_give_the_same_result(name):
    words = [f"mouse {i}" for i in GROUPS]
    for ids in (
        10 * GROUPS + 10,
        GROUPS / 4,
        jnp.asarray(GROUPS + 1),
        words,
        pd.Categorical(words),
    ):
        assert_trees_close(BY_SUBJECT[name](ids), BY_SUBJECT[name](GROUPS), 0)


def test_a_check_follows_its_argument_through_a_rename():
    @compiled()
    def total(renamed: Rows):
        return renamed.sum()

    with pytest.warns(UserWarning, match=r"renamed\[5, 2\] is nan"):
        total(with_cell(np.nan))
    with pytest.raises(TypeError, match="has no arguments {'x'}"):
        compiled(squared="x")(total)


def test_ids_that_cannot_or_need_not_be_numbered_stay_as_they_are():
    for ids, count in [([2, 2, 0, 1], 3), ([999, 0, 0, 1], 2)]:
        assert numbered(ids, count) is ids
    assert numbered([np.inf, 7, 7.5], 3).tolist() == [-1, 0, 1]
    with pytest.warns(UserWarning, match="groups.*0 to 7"):
        assert sj.select_metric(KEY, X, GROUPS + 1, num_groups=8, folds=np.arange(8) % 4).rank == -1


@pytest.mark.parametrize(
    ("shape", "dtype", "axis", "needed"),
    [
        ((10**5,), np.float32, 0, True),
        ((10**5, 8), np.float32, 1, False),
        ((160, 128), np.int32, 0, True),
        ((160, 128), np.int32, 1, False),
    ],
)
def test_long_sums_and_columns_of_integers_keep_their_tree(shape, dtype, axis, needed):
    fn, x = functools.partial(jnp.sum, axis=axis), jax.ShapeDtypeStruct(shape, dtype)
    assert programs.has_staged_reduction(jax.jit(fn).lower(x).as_text()) == needed
    assert needs_tree_reductions(Recording(fn, x).uncut()[0]) == needed


def test_a_programs_size_counts_each_call():
    step = jax.jit(lambda x: functools.reduce(lambda y, _: jnp.sin(y), range(100), x))
    text = jax.jit(lambda x: step(step(step(x)))).lower(1.0).as_text()
    assert 150 <= programs.num_equations(text) <= 300


def test_a_program_with_a_users_function_is_reused_only_if_it_computes_the_same(caplog):
    @compiled("fn")
    def applied(fn, x, y):
        return fn(x, y)

    def called_back(gain):
        return lambda x, y: jax.pure_callback(lambda x: gain * np.asarray(x), x, x)

    x, y, ones = jnp.ones(3), jnp.zeros(3), jnp.ones(3)
    fns = [lambda x, y: x + 1, lambda x, y: y + 1, called_back(3), called_back(4)]
    fns += [lambda x, y, c=c: jax.jit(lambda x: x * c)(x) for c in (5 * ones, 6 * ones)]
    assert [applied(fn, x, y)[0] for fn in fns] == [2, 1, 3, 4, 5, 6]
    first, second = (lambda x, y, c=c: x * c for c in (7 * ones, 8 * ones))
    assert applied(first, x, y)[0] == 7
    with jax.log_compiles():
        found = applied(second, x, y)
    assert "Finished XLA compilation" not in caplog.text and found[0] == 8
