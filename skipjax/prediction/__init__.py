"""Trained networks applied to raw inputs, here or without skipjax. `skipjax.sweep.Results.predictor` makes one."""

from skipjax.prediction.labelling import NO_CLASS, LabelFiles, own_labels
from skipjax.prediction.predicted import Predicted
from skipjax.prediction.predictor import Predictor

__all__ = ["Predicted", "Predictor"]
# For skipjax's other packages only.
__all__ += ["NO_CLASS", "LabelFiles", "own_labels"]
