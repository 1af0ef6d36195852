"""Pure functional Flax networks, with the skip graph as a static field."""

from skipjax.models.skip import SkipCNN, SkipMLP
from skipjax.models.spec import ModelSpec

__all__ = ["ModelSpec", "SkipCNN", "SkipMLP"]
