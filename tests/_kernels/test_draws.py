"""The law of the normal draws, and the uniform ones against JAX's."""

import jax
import numpy as np
import pytest
from scipy import stats

from ssml_jax._kernels import draws
from tests.helpers import KEY, assert_mean, assert_rate, keys

normal = jax.jit(draws.normal, static_argnums=(1, 2))


@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize("shape", [(3,), (37, 29)])
def test_uniform_draws_are_those_of_jax(shape, partitionable):
    with jax.threefry_partitionable(partitionable):
        ours = draws.uniform(KEY, shape, np.float32)
        np.testing.assert_array_equal(ours, jax.random.uniform(KEY, shape))


@pytest.mark.parametrize("partitionable", [True, False])
def test_keys_and_bits_are_those_of_jax(partitionable):
    def derived(random, bits, key):
        keys = jax.random.split(random.fold_in(key, 2**31 + 7), 3)
        return jax.random.key_data(keys), bits(keys[2], (3, 7))

    with jax.threefry_partitionable(partitionable):
        ours = jax.vmap(lambda key: derived(draws, draws.bits, key))(keys(2))
        theirs = jax.vmap(lambda key: derived(jax.random, jax.random.bits, key))(keys(2))
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def test_moments_and_the_independence_of_words_streams_and_keys():
    # The two rows of a draw are the two halves of Box and Muller's pairs.
    a, b = np.asarray(normal(KEY, (2, 10**6), np.float32), float)
    for x in (a, b):
        assert_mean(x[:, None] ** np.arange(1, 7), [0, 1, 0, 3, 0, 15])
        assert stats.kstest(x, "norm").pvalue > 1e-3
    others = [normal(key, (2, 10**6), np.float32)[0] for key in (jax.random.key(1), *keys(2))]
    for other in (b, np.roll(a, 1), normal(KEY, (2, 10**6), np.float32, 1)[0], *others):
        other = np.asarray(other, float)
        assert_mean(np.stack([a * other, (a**2 - 1) * (other**2 - 1), a * (other**2 - 1)], 1), 0)


@pytest.mark.usefixtures("optimised")
def test_the_tails_to_five_standard_deviations():
    cuts = np.float32([3, 4, 4.5, 5])

    def beyond(key):
        z = draws.normal(key, (2**21,), np.float32)
        return jax.lax.map(lambda cut: ((z > cut).sum(), (z < -cut).sum()), cuts)

    counts = np.sum(jax.lax.map(beyond, keys(128)), axis=1)
    expected = 2**28 * stats.norm.sf(cuts.astype(float))
    assert (abs(counts - expected) < 4 * np.sqrt(expected)).all() and expected.min() > 70


@pytest.mark.parametrize(
    ("impl", "dtype"), [(None, np.float32), (None, np.float64), ("rbg", np.float32)]
)
def test_odd_sizes_float64_and_other_keys(impl, dtype, x64):
    many = jax.random.split(jax.random.key(0, impl=impl), 20_000)
    z = np.asarray(jax.vmap(lambda key: draws.normal(key, (3,), dtype))(many))
    assert z.dtype == dtype
    assert_mean(z[:, :, None] * z[:, None], np.eye(3))
    assert_rate(z[:, 2] > 2, stats.norm.sf(2))


@pytest.mark.parametrize("size", [6, 600])
def test_streams_under_one_vmap_and_keys_under_another(size):
    def draw(key, stream):
        return normal(key, (size,), np.float32, stream)

    many, streams = keys(2), np.arange(3, dtype=np.uint32)
    loop = np.array([[draw(key, stream) for key in many] for stream in streams])
    streams_outside = jax.vmap(jax.vmap(draw, (0, None)), (None, 0))(many, streams)
    keys_outside = jax.vmap(jax.vmap(draw, (None, 0)), (0, None), out_axes=1)(many, streams)
    np.testing.assert_allclose(streams_outside, loop, atol=1e-5)
    np.testing.assert_allclose(keys_outside, loop, atol=1e-5)


@pytest.mark.parametrize("partitionable", [True, False])
def test_a_split_gives_the_keys_of_jax(partitionable):
    key = jax.random.key(7)
    with jax.threefry_partitionable(partitionable):
        for count in (1, 2, 5):
            assert (draws.split(key, count) == jax.random.split(key, count)).all()
