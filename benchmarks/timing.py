"""Medians with their spread."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_SECONDS_PER_SAMPLE = 0.02


def spread(seconds: list[float]) -> dict[str, float]:
    low, median, high = np.percentile(seconds, [25, 50, 75]).tolist()
    return {"seconds": median, "lower_quartile": low, "upper_quartile": high}


def _sample(call: Callable[[], Any], calls: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        result = call()
        if isinstance(result, jax.Array):
            result.block_until_ready()
    return (time.perf_counter() - began) / calls


def race(calls: dict[str, Callable[[], Any]], repeats: int = 5, per: int = 1) -> dict[str, dict[str, float]]:
    """Seconds for each call, divided by `per`. The calls take turns, so that a slow moment falls on all alike.

    A first call of each is not counted, and a quick call is repeated within each sample.
    """
    counts = {name: max(1, int(_SECONDS_PER_SAMPLE / _sample(call))) for name, call in calls.items()}
    rounds = [{name: _sample(call, counts[name]) / per for name, call in calls.items()} for _ in range(repeats)]
    return {name: spread([times[name] for times in rounds]) for name in calls}
