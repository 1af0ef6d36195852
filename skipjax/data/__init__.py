"""Data sets as arrays, each with a description of where it came from."""

from skipjax.data.dataset import Dataset
from skipjax.data.spec import DataSpec

__all__ = ["DataSpec", "Dataset"]
