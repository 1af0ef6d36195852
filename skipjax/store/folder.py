"""A sweep's output folder: its format, its runs and its locks. `docs/reference/files.md` describes the layout."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import BaseFileLock, FileLock

from skipjax._common.defaults import LATEST_EDITION, refuse_unknown_edition
from skipjax.errors import SkipjaxError
from skipjax.store import files, upgrades
from skipjax.store.files import DamagedError
from skipjax.store.records import Cost, ExampleScores, Manifest, Measured, RunResult

FORMAT = 3
_MARKER = "skipjax.json"
_EXAMPLES = "examples.safetensors"
_REVISION = "revision "


class Marker(NamedTuple):
    """skipjax.json: the folder's format, and the edition of the defaults that its study gets."""

    format: int
    edition: int


def is_sweep_folder(path: Path) -> bool:
    return (path / _MARKER).exists()


def run_name(cell: str, seed: int) -> str:
    return f"{cell}-{seed}"


def measure_key(name: str, pairing: str, examples: int | None, source: str | None, revision: int) -> str:
    """Names a stored value by all that it depends on besides the run. A revision of 0 is left out."""
    parts = [name, pairing, examples, source, f"{_REVISION}{revision}" if revision else None]
    return "|".join(str(part) for part in parts if part is not None)


def revision_in(key: str) -> int:
    return int(key.partition(f"|{_REVISION}")[2] or 0)


class Store:
    """An output folder. Opening one changes nothing."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        if not is_sweep_folder(self.root):
            raise SkipjaxError(f"{self.root} holds no sweep; name the folder that `skipjax sweep --out` wrote")
        self.marker(self.root)

    @classmethod
    def for_writing(cls, root: str | Path, edition: int) -> "Store":
        """Make a new or empty folder a store, for a study with this edition of the defaults.

        An older store is marked with today's format: it is read as it is, but what is written next may be beyond the
        release that made it.
        """
        if cls.marker(root) != (marker := Marker(FORMAT, edition)):
            Path(root).mkdir(parents=True, exist_ok=True)
            files.write_bytes(Path(root) / _MARKER, json.dumps(marker._asdict()).encode())
        return cls(root)

    @staticmethod
    def marker(root: str | Path) -> Marker | None:
        """What made the folder, or None if it is new or empty. Raises if it is anything else, or too new."""
        root = Path(root)
        if root.exists() and not root.is_dir():
            raise SkipjaxError(f"{root} is a file; name a folder")
        # One listing decides, since another process may be creating the store at this moment.
        names = files.contents(root)
        if _MARKER not in names:
            if others := sorted(name for name in names if not name.startswith(_MARKER)):
                raise SkipjaxError(f"{root} holds something else ({others[0]}); choose a new or empty folder")
            return None
        try:
            stored = upgrades.marker(json.loads((root / _MARKER).read_bytes()))
            version, edition = int(stored["format"]), int(stored["edition"])
        except (ValueError, KeyError, TypeError, RecursionError):
            mended = json.dumps(Marker(FORMAT, LATEST_EDITION)._asdict())
            raise SkipjaxError(
                f"{root / _MARKER} is damaged; if this skipjax wrote it, restore it to {mended}"
            ) from None
        if version > FORMAT:
            raise SkipjaxError(f"{root} is in format {version} and this skipjax reads up to {FORMAT}; upgrade skipjax")
        refuse_unknown_edition(edition, root)
        return Marker(version, edition)

    def lock(self, name: str = "store") -> BaseFileLock:
        """A lock that the operating system releases if its holder dies."""
        return FileLock(self.root / "locks" / f"{name}.lock")

    def run_folder(self, run: str) -> Path:
        return self.root / "runs" / run

    def write_manifest(self, manifest: Manifest) -> None:
        files.write_record(self.root / "study.json", manifest.model_dump())

    def manifest(self) -> Manifest:
        """The study last run here: its cells, seeds and measures."""
        try:
            return Manifest(**upgrades.manifest(files.read_record(self.root / "study.json")))
        except DamagedError as error:
            raise SkipjaxError(f"in {self.root}, {error}; run the sweep again, which keeps the finished runs") from None

    def write_encoding(self, examples: str, encoding: Mapping[str, Any]) -> None:
        """How raw inputs become the network's, under the digest of the examples that runs have in their identity."""
        (self.root / "encodings").mkdir(exist_ok=True)
        files.write_record(self.root / "encodings" / f"{examples}.json", encoding)

    def encoding(self, examples: str) -> dict[str, Any] | None:
        """None if it is damaged, or if a release that kept none trained the runs. The data gives it again."""
        try:
            return files.read_record(self.root / "encodings" / f"{examples}.json")
        except DamagedError:
            return None

    def keep_table(self) -> Path | None:
        """Copy results.csv to a name that no sweep overwrites, if there is one."""
        table = self.root / "results.csv"
        if not table.exists():
            return None
        kept = self.root / f"results-{files.digest(table.read_bytes())[:8]}.csv"
        files.write_bytes(kept, table.read_bytes())
        return kept

    def costs(self) -> dict[str, Cost]:
        """By the cell's id. This is only a cache, so a damaged one counts as empty."""
        try:
            return {cell: Cost(**cost) for cell, cost in files.read_record(self.root / "costs.json").items()}
        except DamagedError:
            return {}

    def write_costs(self, costs: Mapping[str, Cost]) -> None:
        files.write_record(self.root / "costs.json", {cell: cost.model_dump() for cell, cost in costs.items()})

    def has(self, run: str) -> bool:
        return (self.run_folder(run) / "result.json").exists()

    def write_run(self, run: str, result: RunResult, arrays: Mapping[str, Mapping[str, Any]]) -> None:
        """Store each tree of `arrays` as NAME.safetensors, then the result, which marks the run as finished."""
        folder = self.run_folder(run)
        with self.lock(f"runs-{run[:2]}"):
            if self.has(run):
                return
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            checksums = {
                name: files.write_arrays(folder / f"{name}.safetensors", tree) for name, tree in arrays.items()
            }
            files.write_record(folder / "result.json", result.model_dump() | {"files": checksums})

    def result(self, run: str, verify: bool = False) -> RunResult:
        """A finished run's record. Raises `DamagedError`; with `verify`, also if any of its arrays is damaged."""
        record = RunResult(**upgrades.run_result(files.read_record(self.run_folder(run) / "result.json")))
        if verify:
            for name, checksum in record.files.items():
                files.checked_bytes(self.run_folder(run) / f"{name}.safetensors", checksum)
        return record

    def arrays(self, run: str, name: str) -> dict[str, Any]:
        return files.read_arrays(self.run_folder(run) / f"{name}.safetensors", self.result(run).files[name])

    def set_aside(self, run: str) -> Path:
        """Move a damaged run out of the way. Nothing is deleted."""
        damaged = self.root / "damaged"
        damaged.mkdir(exist_ok=True)
        return self.run_folder(run).rename(damaged / f"{run}.{len(list(damaged.iterdir()))}")

    def measures(self, run: str) -> Measured:
        """What has been measured on a run. This is only a cache, so a damaged one counts as empty."""
        try:
            return Measured(**files.read_record(self.run_folder(run) / "measures.json"))
        except DamagedError:
            return Measured()

    def example_scores(self, run: str, checksum: str | None) -> dict[str, ExampleScores]:
        """By split, for the checksum in the run's measures. This is only a cache, so a damaged one counts as empty."""
        try:
            splits = files.read_arrays(self.run_folder(run) / _EXAMPLES, checksum or "")
        except DamagedError:
            return {}
        return {name: ExampleScores(**arrays) for name, arrays in splits.items()}

    def write_example_scores(self, run: str, splits: Mapping[str, ExampleScores]) -> str:
        """Returns the checksum for the run's measures."""

        def narrowed(scores: ExampleScores) -> dict[str, Any]:
            totals = {
                name: each if each.dtype == bool else each.astype(np.float32) for name, each in scores.totals.items()
            }
            return scores._replace(totals=totals)._asdict()

        return files.write_arrays(
            self.run_folder(run) / _EXAMPLES, {name: narrowed(one) for name, one in splits.items()}
        )

    def write_measures(self, run: str, measures: Measured) -> None:
        for leftover in self.run_folder(run).glob(f"*{files.TEMPORARY}"):
            leftover.unlink()
        files.write_record(self.run_folder(run) / "measures.json", measures.model_dump())
