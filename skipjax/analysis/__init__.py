"""From stored runs to typed findings. The terminal and the page show these, and compute no statistics."""

from skipjax.analysis.calibration import PARTS, Calibration, Comparison
from skipjax.analysis.cells import CellRuns
from skipjax.analysis.choice import Standing, Verdict
from skipjax.analysis.claims import AtEqualLoss, Claims
from skipjax.analysis.curves import loss_curve
from skipjax.analysis.descent import Change, Descent
from skipjax.analysis.effects import Effects, Skip
from skipjax.analysis.failures import failure_of
from skipjax.analysis.findings import Findings
from skipjax.analysis.gains import Gain, gains_table
from skipjax.analysis.posterior import CellPosterior, Posteriors
from skipjax.analysis.ranking import (
    FEWEST_CELLS,
    OTHER_SEEDS,
    SKIP_COUNT,
    TRAINING_LOSS,
    TRAINING_SCORE,
    VALIDATION_SCORE,
    VALIDATION_SET,
    YARDSTICK,
    TargetRanking,
    is_gap,
    normalised,
    refuse_as_predictor,
)
from skipjax.analysis.recovery import Recovery
from skipjax.analysis.scale import SizeSeries
from skipjax.analysis.scoring import Entry, Scoreboard, scoreboard
from skipjax.analysis.signals import SignalHistory, cause_of, in_study_terms
from skipjax.analysis.trust import Trust

__all__ = [
    "FEWEST_CELLS",
    "OTHER_SEEDS",
    "PARTS",
    "SKIP_COUNT",
    "TRAINING_LOSS",
    "TRAINING_SCORE",
    "VALIDATION_SCORE",
    "VALIDATION_SET",
    "YARDSTICK",
    "AtEqualLoss",
    "Calibration",
    "CellPosterior",
    "CellRuns",
    "Change",
    "Claims",
    "Comparison",
    "Descent",
    "Effects",
    "Entry",
    "Findings",
    "Gain",
    "Posteriors",
    "Recovery",
    "Scoreboard",
    "SignalHistory",
    "SizeSeries",
    "Skip",
    "Standing",
    "TargetRanking",
    "Trust",
    "Verdict",
    "cause_of",
    "failure_of",
    "gains_table",
    "in_study_terms",
    "is_gap",
    "loss_curve",
    "normalised",
    "refuse_as_predictor",
    "scoreboard",
]
