"""Training with optax, jitted and vmapped over seeds."""

from skipjax.training.loop import Outcome, train
from skipjax.training.recipe import Recipe

__all__ = ["Outcome", "Recipe", "train"]
