"""A batch's state in the middle of training."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from skipjax.store import files, upgrades
from skipjax.store.batches import Batch
from skipjax.store.files import DamagedError
from skipjax.store.folder import Store
from skipjax.store.records import Segment


def named_leaves(tree: Any) -> dict[str, Any]:
    """Each array under its path, such as ['params']['layer_0']['kernel']. Stored names are split at slashes."""
    return {jax.tree_util.keystr(path).replace("/", "|"): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


@dataclass(frozen=True)
class BatchCheckpoint:
    """The arrays that training changes, with a row for each run, and how they were computed so far."""

    step: int
    leaves: dict[str, np.ndarray]
    history: dict[str, np.ndarray]
    execution: list[Segment]

    def rows(self, rows: Any) -> "BatchCheckpoint":
        history = {name: values[:, rows] for name, values in self.history.items()}
        return BatchCheckpoint(
            self.step, {name: leaf[rows] for name, leaf in self.leaves.items()}, history, self.execution
        )

    def restore(self, fresh: Any) -> Any:
        """A tree like `fresh`, with the saved arrays. Raises `DamagedError` if they are not that tree's."""
        wanted = named_leaves(fresh)
        saved = upgrades.checkpoint_leaves(self.leaves, list(wanted))
        leaves = []
        for name, like in wanted.items():
            leaf = saved.get(name)
            if leaf is None or leaf.shape[1:] != like.shape[1:]:
                raise DamagedError(f"it has no array that fits {name}")
            leaves.append(leaf)
        return jax.tree.unflatten(jax.tree.structure(fresh), leaves)

    def save(self, store: Store, batch: Batch) -> None:
        """The arrays get a new name each time, so that the last checkpoint stands until the record is replaced."""
        folder, name = batch.folder(store), f"step-{self.step}.safetensors"
        checksum = files.write_arrays(folder / name, {"leaves": self.leaves, "history": self.history})
        execution = [segment.model_dump() for segment in self.execution]
        record = {"step": self.step, "checksum": checksum, "execution": execution, "history": list(self.history)}
        files.write_record(folder / "checkpoint.json", record)
        for old in folder.glob("step-*"):
            if old.name != name:
                old.unlink()

    @classmethod
    def load(cls, store: Store, batch: Batch) -> Self:
        """Raises `DamagedError` if it is not whole."""
        record = files.read_record(batch.folder(store) / "checkpoint.json")
        arrays = files.read_arrays(batch.folder(store) / f"step-{record['step']}.safetensors", record["checksum"])
        history = {name: arrays["history"][name] for name in record["history"]}
        return cls(record["step"], arrays["leaves"], history, [Segment(**entry) for entry in record["execution"]])
