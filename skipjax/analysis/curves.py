"""How the held-out loss fell in training, with a band for the luck of the seeds."""

from typing import NamedTuple

import numpy as np

from skipjax.analysis.gains import Gain
from skipjax.stats import Estimate, mean_interval


class LossCurve(NamedTuple):
    """After so many `tokens`, or examples: the test loss, and how far it lies below the baseline's on the same seeds.

    There is no `lead` unless both were logged after the same numbers of tokens.
    """

    tokens: np.ndarray
    loss: list[Estimate]
    lead: list[Estimate] | None


def loss_curve(gain: Gain) -> LossCurve | None:
    """From the second log on, since the first is before training."""
    cell, length = gain.cell, gain.cell.entry.length
    if not cell.runs or length is None:
        return None
    own, base = ({run.result.seed: run.history("test_loss")[1:] for run in one.runs} for one in (cell, gain.baseline))
    pairs = [base[seed] - own[seed] for seed in own if seed in base and gain.baseline.entry.length == length]
    return LossCurve(
        cell.curve("epoch")[1:] * length.steps_per_epoch * length.tokens_per_step,
        list(map(mean_interval, np.transpose(list(own.values())))),
        list(map(mean_interval, np.transpose(pairs))) if pairs else None,
    )
