"""Training with optax, jitted and vmapped over seeds."""

from skipjax.training.checks import profile_of, refuse_untrainable
from skipjax.training.lengths import in_steps
from skipjax.training.loop import MAX_SEED, SAMPLED, BatchState, Outcome, outcomes, proceed, train, train_task
from skipjax.training.memory import bytes_of
from skipjax.training.operations import TRAINING_FACTOR, operations_of
from skipjax.training.optimizer import schedule_free_in, takes_rate
from skipjax.training.placement import Profile, batch_shapes, workers
from skipjax.training.recipe import LENGTH_KEYS, OPTIMIZERS, Recipe
from skipjax.training.roles import matrices
from skipjax.training.shaped_model import ShapedModel
from skipjax.training.sizing import batch_bytes, runs_per_device, splits_batch
from skipjax.training.steps import State, Task
from skipjax.training.timeline import RATE_KEYS, Rates, Timeline, rate_beside, rates_of
from skipjax.training.trainer import Observer, Trainer

__all__ = ["Outcome", "Recipe", "train"]
# For skipjax's other packages only.
__all__ += [
    "LENGTH_KEYS",
    "MAX_SEED",
    "OPTIMIZERS",
    "RATE_KEYS",
    "SAMPLED",
    "TRAINING_FACTOR",
    "BatchState",
    "Observer",
    "Profile",
    "Rates",
    "ShapedModel",
    "State",
    "Task",
    "Timeline",
    "Trainer",
    "batch_bytes",
    "batch_shapes",
    "bytes_of",
    "in_steps",
    "matrices",
    "operations_of",
    "outcomes",
    "proceed",
    "profile_of",
    "rate_beside",
    "rates_of",
    "refuse_untrainable",
    "runs_per_device",
    "schedule_free_in",
    "splits_batch",
    "takes_rate",
    "train_task",
    "workers",
]
