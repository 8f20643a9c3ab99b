"""Keep the processes of a distributed sweep in step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.experimental import multihost_utils


def from_first_process(x: np.ndarray) -> np.ndarray:
    """Process 0's array. Every process has to call this, with an array of the same shape."""
    received = multihost_utils.broadcast_one_to_all(x.reshape(-1).view(np.uint8))
    return np.asarray(received, np.uint8).view(x.dtype).reshape(x.shape).copy()


def are_shared(devices: Sequence[Any]) -> bool:
    """Whether the devices belong to several processes, which then run one sweep together."""
    return len({device.process_index for device in devices}) > 1


def agreed(number: int, devices: Sequence[Any]) -> int:
    """Process 0's number if the devices `are_shared`, and otherwise this one's."""
    if not are_shared(devices):
        return number
    return int(from_first_process(np.array([number], np.int64))[0])
