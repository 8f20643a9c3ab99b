"""What each released sampler draws for one key. As a script, it writes the file that is named."""

import sys

import jax
import numpy as np

import ssml_jax as sj


def draws():
    key, t = jax.random.key(3), np.linspace(0, 1, 9, dtype=np.float32)
    model = sj.factor_model(key, dim=24, eigenvalues=np.arange(22.0, 0, -1), shift=np.full(22, 0.1))
    mixture = sj.curve_mixture(t, np.stack([t, -t]), spectrum=[1.0, 0.5], noise=0.1)
    sizes = {"num_samples": 12, "num_views": 2}
    found = {
        "model": model.loadings,
        "views": sj.sample_views(key, model, **sizes),
        "labelled": sj.sample_labelled(key, model, num_samples=24),
        "moments": sj.sample_moments(key, model, **sizes),
        "raw_moments": sj.sample_raw_moments(key, model, **sizes),
        "curves": sj.sample_curves(key, mixture, cluster_sizes=(2, 3)),
    }
    return {k: np.concatenate([np.ravel(x) for x in jax.tree.leaves(v)]) for k, v in found.items()}


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **{k: np.float32(x) for k, x in draws().items()})
