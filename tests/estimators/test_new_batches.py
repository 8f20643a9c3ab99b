"""On a new batch the false-accept rate holds or is refused, and an ordinary batch is answered."""

import functools

import numpy as np
import pytest

from ssml_jax.estimators import SubjectMatcher

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised")]


def subjects(rng, count, rows):
    ids = np.repeat(np.arange(count), rows)
    return rng.normal(size=(count, 10))[ids] + 0.5 * rng.normal(size=(len(ids), 10)), ids


@functools.cache
def fitted(kind, seed):
    x, ids = subjects(np.random.default_rng(seed), 150, 3)
    x = {"plain": x, "lognormal": np.exp(x), "blanks": x * (ids >= 15)[:, None]}[kind]
    return SubjectMatcher(missing="use").fit(x, ids)


def shares(kind, change, enrolled, trials=16, probes=500):
    """In each trial, the shares of strangers and of known subjects who are named, or NaN."""
    found = np.full((trials, 2), np.nan)
    for trial in range(trials):
        rng, matcher = np.random.default_rng(100 + trial), fitted(kind, trial % 2)
        (x, ids), strangers = subjects(rng, enrolled, 2), subjects(rng, probes, 1)[0]
        matcher.enroll(change(x[::2]), ids[::2], reset=True)
        try:
            rows = change(np.vstack([x[1::2], strangers]))
            names = matcher.predict(rows, false_accept_rate=0.05, unknown=-1)
            found[trial] = (names[enrolled:] != -1).mean(), (names[:enrolled] == ids[::2]).mean()
        except ValueError as error:
            assert "more alike" in str(error)
    return found.T


def assert_holds(strangers):
    strangers = np.nan_to_num(strangers)
    assert strangers.mean() <= 0.05 + 3 * strangers.std(ddof=1) / len(strangers) ** 0.5


def first(count, value):
    return lambda x: np.where(np.arange(10) < count, value, x)


BATCHES = {
    "three missing": ("plain", first(3, np.nan), 20),
    "five missing": ("plain", first(5, np.nan), 5),
    "three stuck": ("plain", first(3, 1.0), 20),
    "0.8 x + 0.5": ("plain", lambda x: 0.8 * x + 0.5, 20),
    "0.6 x + 0.5": ("plain", lambda x: 0.6 * x + 0.5, 1),
    "lognormal, shifted": ("lognormal", lambda x: np.exp(x) + 0.3 * 2.95, 2),
    "two stuck": ("plain", first(2, 1.0), 10),
    "clipped": ("plain", lambda x: x.clip(-0.3, 9), 5),
    "rounded down": ("plain", np.trunc, 10),
    "half copy the others": ("plain", lambda x: np.hstack([x[:, :5], x[:, :5]]), 10),
    "neighbours mixed": ("plain", lambda x: (x + np.roll(x, 1, axis=1)) / 2**0.5, 20),
}


@pytest.mark.parametrize("name", BATCHES)
def test_the_rate_holds_on_a_changed_batch_or_is_refused(name):
    assert_holds(shares(*BATCHES[name])[0])


@pytest.mark.parametrize("enrolled", [1, 5, 20])
def test_an_ordinary_batch_is_answered(enrolled):
    strangers, known = shares("plain", lambda x: x, enrolled)
    assert_holds(strangers)
    assert not np.isnan(known).any() and known.mean() > 0.25


def test_a_batch_that_is_shifted_a_little_keeps_the_rate():
    assert_holds(shares("plain", lambda x: x + 1.5, 24, trials=8)[0])


def test_many_rows_of_a_few_subjects_are_answered():
    matcher, named = fitted("plain", 0), []
    for seed, count in enumerate([1, 2, 3, 5] * 4):
        x, ids = subjects(np.random.default_rng(200 + seed), count, 100)
        names = matcher.enroll(x[::100], ids[::100], reset=True).predict(x, false_accept_rate=0.05)
        named.append((names == ids).mean())
    assert np.mean(named) > 0.5


def test_enough_enrolled_subjects_set_their_own_limits():
    strangers, known = shares("plain", lambda x: 0.5 * x + 1, 60, trials=8)
    assert_holds(strangers)
    assert not np.isnan(known).any() and known.mean() > 3 * strangers.mean() > 0


def test_blank_subjects_in_the_fit_leave_the_known_ones_their_names():
    strangers, known = shares("blanks", lambda x: x, 20, trials=8)
    assert_holds(strangers)
    assert known.mean() > 3 * strangers.mean() > 0
