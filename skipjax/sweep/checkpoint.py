"""A batch's state in the middle of training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skipjax.store import files
from skipjax.store.batches import Batch
from skipjax.store.folder import Store


@dataclass(frozen=True)
class Checkpoint:
    """The leaves of the batch's state, a row for each run, and how it was computed so far."""

    step: int
    leaves: list[np.ndarray]
    history: dict[str, np.ndarray]
    execution: list[dict[str, Any]]

    def rows(self, rows: slice) -> "Checkpoint":
        history = {name: values[:, rows] for name, values in self.history.items()}
        return Checkpoint(self.step, [leaf[rows] for leaf in self.leaves], history, self.execution)

    def save(self, store: Store, batch: Batch) -> None:
        """The arrays get a new name each time, so that the last checkpoint stands until the record is replaced."""
        folder, name = batch.folder(store), f"step-{self.step}.safetensors"
        arrays = {"leaves": {str(index): leaf for index, leaf in enumerate(self.leaves)}, "history": self.history}
        checksum = files.write_arrays(folder / name, arrays)
        record = {"step": self.step, "checksum": checksum, "execution": self.execution, "history": list(self.history)}
        files.write_record(folder / "checkpoint.json", record)
        for old in folder.glob("step-*"):
            if old.name != name:
                old.unlink()

    @classmethod
    def load(cls, store: Store, batch: Batch) -> "Checkpoint":
        """Raises `DamagedError` if it is not whole."""
        record = files.read_record(batch.folder(store) / "checkpoint.json")
        arrays = files.read_arrays(batch.folder(store) / f"step-{record['step']}.safetensors", record["checksum"])
        leaves = [arrays["leaves"][str(index)] for index in range(len(arrays["leaves"]))]
        history = {name: arrays["history"][name] for name in record["history"]}
        return cls(record["step"], leaves, history, record["execution"])
