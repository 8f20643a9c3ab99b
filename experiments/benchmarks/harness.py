"""Time one workload beside its peers, after checking that they give the same answer."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

_SECONDS = 3.0  # Spent on each contender's warm calls, unless one call takes longer.
_ROUNDS = 3
_SLOW = 15.0  # A peer's first call of more seconds serves as it is: warming up is lost in it.


@dataclass(frozen=True)
class Contender:
    """A call, and the number of replicates in it."""

    call: Callable[[], Any]
    replicates: int = 1

    def timed(self) -> tuple[float, Any]:
        """The seconds that one call takes, and its answer."""
        start = time.perf_counter()
        answer = jax.block_until_ready(self.call())
        return time.perf_counter() - start, answer


@dataclass(frozen=True)
class Workload:
    """One job, done by this library and by its peers.

    Attributes:
        title: The job.
        ours: This library at the usual size.
        peers: The same job as an expert would do it with other libraries.
        agree: Whether our answer and a peer's are the same. With no peer, it is given None.
        larger: This library at ten times the size.
        growth: How much more work the algorithm needs at that size.
        naive: The same job as most people would write it.
        smaller: What `larger` is compared with, if not `ours`.
    """

    title: str
    ours: Contender
    peers: dict[str, Contender]
    agree: Callable[[Any, Any], Any]
    larger: Contender | None = None
    growth: float = 10
    naive: Contender | None = None
    smaller: Contender | None = None


def same_means(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether the means over the last axis agree within 4.5 standard errors, cell by cell."""
    counts = ours.shape[-1], theirs.shape[-1]
    ours, theirs = ours.reshape(-1, counts[0]), theirs.reshape(-1, counts[1])
    pooled = np.concatenate([ours, theirs], axis=-1).std(axis=-1, ddof=1)
    # A rare event in one of the peer's few replicates moves its mean by up to the whole range.
    room = 4.5 * pooled * np.sqrt(1 / counts[0] + 1 / counts[1]) + np.ptp(ours, -1) / counts[1]
    return bool((np.abs(ours.mean(axis=-1) - theirs.mean(axis=-1)) <= room).all())


def peak_megabytes() -> float:
    """The most memory that this process has held, with Python and JAX themselves."""
    if sys.platform == "win32":
        return float("nan")
    import resource  # Windows has no such module.

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _warm(contender: Contender, seconds: float) -> list[float]:
    times = [contender.timed()[0]]
    while sum(times) < seconds:
        times.append(contender.timed()[0])
    return times


def measure(build: Callable[[], Workload]) -> list[dict[str, Any]]:
    """A row for each peer, with median warm times. The peak memory needs a fresh process."""
    work = build()
    first, answer = work.ours.timed()
    usual = statistics.median(_warm(work.ours, _SECONDS / _ROUNDS))
    shared = {"compile_s": max(first - usual, 0), "peak_mb": peak_megabytes()}
    answers = [answer]
    if work.larger:
        answers.append(work.larger.timed()[1])  # This call may compile for the new size.
        times = _warm(work.larger, _SECONDS / _ROUNDS)
        smaller = _warm(work.smaller, _SECONDS / _ROUNDS) if work.smaller else [usual]
        shared |= {
            "time_at_10x": statistics.median(times) / statistics.median(smaller),
            "work_at_10x": work.growth,
            "peak_mb_at_10x": peak_megabytes(),
        }
    if not work.peers:
        if not all(work.agree(x, None) for x in answers):
            raise RuntimeError(f"{work.title}: the answer is not good enough")
        return [{"work": work.title, "ours_ms": 1000 * usual, **shared}]
    if work.naive:
        shared["naive_ratio"] = _race(work, answer, "the naive loop", work.naive)["ratio"]
    return [
        {"work": work.title, **_race(work, answer, name, peer), **shared}
        for name, peer in work.peers.items()
    ]


def _race(work: Workload, answer: Any, name: str, peer: Contender) -> dict[str, Any]:
    seconds, theirs = peer.timed()
    if not work.agree(answer, theirs):
        raise RuntimeError(f"{work.title}: {name} gives another answer")
    slow = seconds > _SLOW
    our_times, peer_times = [], [seconds] if slow else []
    for _ in range(_ROUNDS):  # In turns, so that a drift in the machine's speed cancels.
        time.sleep(0.3)  # Idle BLAS and OpenMP threads spin for a while.
        our_times += _warm(work.ours, _SECONDS / _ROUNDS)
        peer_times += [] if slow else _warm(peer, _SECONDS / _ROUNDS)
    ours = 1000 * statistics.median(our_times) / work.ours.replicates
    theirs = 1000 * statistics.median(peer_times) / peer.replicates
    return {"peer": name, "ours_ms": ours, "peer_ms": theirs, "ratio": theirs / ours}
