"""What the simple rivals of a measure are called."""

from skipjax.analysis import OTHER_SEEDS, SKIP_COUNT, TRAINING_LOSS, TRAINING_SCORE, VALIDATION_SCORE, VALIDATION_SET

RIVAL = "simple rival"
RIVALS = {
    SKIP_COUNT: "counting the skips",
    TRAINING_LOSS: "a lower training loss",
    VALIDATION_SET: "the gap on validation data",
    TRAINING_SCORE: "the score on training data",
    VALIDATION_SCORE: "the score on validation data",
    OTHER_SEEDS: "retraining from other seeds",
}
