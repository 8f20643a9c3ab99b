"""The frozen encoder, and the random changes that make two views of an image."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from experiments.report import InputError

MODEL = "timm/resnet18.a1_in1k"  # By Wightman, Touvron and Jegou (2021), under Apache 2.0.

Encoder = Callable[[np.ndarray], np.ndarray]  # From grey images, 0 to 255, to rows.


def resnet() -> Encoder:
    """The output of the network's third stage on 32 x 32 images, which has 1,024 features."""
    try:
        import huggingface_hub
        import timm
        import torch
    except ModuleNotFoundError as error:
        raise InputError(f'This needs {error.name}: run pip install ".[embeddings]"') from error
    try:
        weights = huggingface_hub.hf_hub_download(MODEL, "model.safetensors")
    except OSError as error:
        raise InputError(
            f"The weights of {MODEL} are not in the Hugging Face cache, and could not be fetched. "
            f"With a network, run `hf download {MODEL} model.safetensors`, which takes 47 MB."
        ) from error
    network = timm.create_model(MODEL.removeprefix("timm/"), checkpoint_path=weights).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))

    @torch.inference_mode()
    def encode(images: np.ndarray) -> np.ndarray:
        grey = torch.tensor(images[:, None] / 255, dtype=torch.float32)
        resized = torch.nn.functional.interpolate(grey, 32, mode="bilinear")
        batches = ((resized - mean) / std).split(250)
        options = {"indices": [3], "stop_early": True, "intermediates_only": True}
        stages = [network.forward_intermediates(x, **options)[0] for x in batches]
        return torch.cat(stages).flatten(1).numpy()

    return encode


def augmented(rng: np.random.Generator, images: np.ndarray) -> np.ndarray:
    """Each image turned by up to 15 degrees, scaled and sheared by 15%, and shifted by 10%."""

    def view(image: np.ndarray) -> np.ndarray:
        angle, (scale, shear) = np.radians(rng.uniform(-15, 15)), rng.uniform(-0.15, 0.15, 2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix, middle = (1 + scale) * turn @ [[1, 0], [shear, 1]], (np.array(image.shape) - 1) / 2
        offset = middle - matrix @ middle + rng.uniform(-0.1, 0.1, 2) * image.shape
        return ndimage.affine_transform(image, matrix, offset, np.shape(image), np.float32, order=1)

    return np.stack([view(image) for image in images])
