"""A folder's finished runs, as a user reads them from Python."""

import logging
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import pandas as pd

from skipjax._common.defaults import defaults_of, filled
from skipjax._common.progress import OnProgress, unwatched
from skipjax.analysis import failure_of
from skipjax.data import Dataset, DataSpec, Encoding
from skipjax.diagnosis import KINDS, Diagnosis
from skipjax.errors import SkipjaxError
from skipjax.models import Inputs, ModelSpec, architecture_of
from skipjax.prediction import Predictor
from skipjax.stats import Pool
from skipjax.store import Run, StoredStudy, digest
from skipjax.studies import load_data, loader_for, refuse_code
from skipjax.sweep.diagnosing import diagnose_runs
from skipjax.sweep.naming import runs_named
from skipjax.sweep.panel import Panel
from skipjax.sweep.planning.study import Cell, Study, cells_of
from skipjax.training import Recipe, Task

logger = logging.getLogger("skipjax")


class Results:
    """The finished runs of the study last run in a folder."""

    def __init__(
        self, folder: str | Path, study: Study | str | Path | None = None, *, data: str | Path | None = None
    ) -> None:
        """Read a sweep's results.

        Args:
            folder: its output folder.
            study: the `Study` or its file. `model` needs it for code of your own, and `data` for arrays or to find a
                path that is relative to the file.
            data: where the study's data lies now, if it has moved.
        """
        self._stored = StoredStudy(folder)
        self._study = study if study is None or isinstance(study, Study) else Study.from_toml(study)
        self._moved = {"path": str(Path(data).absolute())} if data else {}
        self._encodings: dict[str, Encoding] = {}

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each run, as in results.csv."""
        return self._stored.table

    def weights(self, run: str, initial: bool = False) -> dict[str, Any]:
        """Load the weights of one run.

        Args:
            run: a name from the table's `run` column.
            initial: give the weights from before training.

        Returns:
            The Flax variables, ready for the model's `apply` or any measure.
        """
        return self._stored.weights(run, initial)

    def model(self, run: str) -> nn.Module:
        """Rebuild one run's network, with the topology and merge that it was trained with.

        Args:
            run: a name from the table's `run` column.

        Returns:
            A linen module, whose `apply` takes that run's `weights` and inputs that its `data` has scaled.
        """
        found = self._run(run)
        cell, identity = found.cell, found.result.identity["model"]
        table = cell.configuration.model
        name, version = cell.spelling, identity.get("design")
        # An object from Python is stored as its name in angle brackets.
        is_live = any(str(code).startswith("<") for code in (name, table.get("name"), table.get("block")))
        if is_live or "source" in identity or isinstance(version, str):
            architecture = self._cell(found).at(None, cell.merge).architecture
        else:
            architecture = architecture_of(ModelSpec.from_dict(table), refuse_code, self._stored.manifest.edition)
        if name.startswith("<") or isinstance(version, str):
            graph = self._cell(found, cell.topology).graph
        else:
            graph = architecture.stored_topology(name, version).graph
        if digest(architecture.identity(graph)) != digest(identity):
            raise SkipjaxError(f"run {run} was trained with other code or settings; give the study as it was then")
        inputs = Inputs(tuple(cell.input_shape) if cell.input_shape else None, cell.vocabulary)
        return architecture.build(cell.classes, graph, inputs)

    def data(self, run: str) -> Dataset:
        """Load one run's examples, split and scaled as it had them.

        Args:
            run: a name from the table's `run` column.

        Returns:
            The data set. Its `scale` prepares any inputs for the run's `model`.
        """
        found = self._run(run)
        table = found.cell.configuration.data
        # Only the user's own study says which code to run.
        keys = [key for key in ("arrays", "source", "augment") if isinstance(table.get(key), str)]
        own = {key: getattr(self._cell(found).setup.data, key) for key in keys}
        data = load_data(self._study or Study(), DataSpec.from_dict(table | own | self._moved))
        if data.digest != found.result.identity["data"]["examples"]:
            raise SkipjaxError(f"run {run} was trained on other examples; give the study and its data as they were")
        return data

    def predictor(self, name: str | None = None) -> Predictor:
        """Make trained networks ready for raw inputs. This needs no training data, unless release 0.2 made the folder.

        Args:
            name: a topology, a configuration's label or one run. By default, the recommended or else the best one.
                A configuration's seeds predict together, without any that failed.

        Returns:
            An object with `predict` and `export`.
        """
        runs = self._trained(name)
        # What a task of the user's own gives, such as an embedding, may mean something else under each seed.
        return self._predictor(runs[:1] if self._stored.manifest.task == "custom" else runs)

    def pool(self, inputs: Any, *, runs: bool = False, decimal: str | None = None) -> Pool:
        """Apply all the classifiers to new inputs, so that they can be ranked and their errors estimated.

        Args:
            inputs: as `Predictor.predict` takes them.
            runs: make each run a member of the pool. By default each configuration is one, with its seeds together.
            decimal: "point" or "comma", for a table that could be read either way.

        Returns:
            The pool, without any run that failed. It takes labels as the classes' names.
        """
        return self.panel(inputs, runs=runs, decimal=decimal).pool(unwatched)

    def panel(self, inputs: Any, name: str | None = None, *, runs: bool = False, decimal: str | None = None) -> Panel:
        """For skipjax's own use.

        Args:
            inputs: as for `pool`.
            name: as for `predictor`.
            runs: as for `pool`.
            decimal: as for `pool`.

        Returns:
            The members of the pool, with the inputs read and nothing yet predicted.
        """
        if self._stored.manifest.task != "classification":
            raise SkipjaxError(
                "errors are estimated for classifiers, and this sweep has none; score its predictions instead"
            )
        return Panel(self._stored.runs, self._trained(name), self._predictor, inputs, decimal, runs)

    def _trained(self, name: str | None) -> list[Run]:
        runs = runs_named(self._stored, name)
        if not runs[0].ok:
            raise SkipjaxError(
                f"{name or 'every run'} diverged, and has no trained weights; name another, or sweep again"
            )
        if failure_of(runs[0]):
            logger.warning(f"{runs[0].cell.label} did no better than guessing in training, so its answers mean little")
        return runs

    def _predictor(self, runs: list[Run]) -> Predictor:
        """Of runs of one configuration."""
        first = runs[0]
        seeds = f"{len(runs)} seeds together" if runs[1:] else f"seed {first.result.seed}"
        weights = {run.name: self.weights(run.name) for run in runs}
        return Predictor(self.model(first.name), weights, self._encoding(first), f"{first.cell.label} ({seeds})")

    def _encoding(self, run: Run) -> Encoding:
        examples = run.result.identity["data"]["examples"]
        if examples not in self._encodings:
            self._encodings[examples] = self._read_encoding(run, examples)
        return self._encodings[examples]

    def _read_encoding(self, run: Run, examples: str) -> Encoding:
        if stored := self._stored.store.encoding(examples):
            return Encoding.from_json(stored)
        try:
            return Encoding.of(self.data(run.name))
        except SkipjaxError as error:
            raise SkipjaxError(
                f"{self._stored.store.root} has no record of how its inputs were encoded, and its data cannot be read "
                f"({error}); run its sweep again, which keeps the runs, or say where the data lies with --data"
            ) from None

    def diagnose(
        self,
        name: str | None = None,
        *,
        examples: int | None = None,
        kinds: Collection[str] = KINDS,
        tolerance: float | None = None,
        on_progress: OnProgress = unwatched,
    ) -> Diagnosis:
        """Take the signal of one configuration's networks, and cut each of their skips and blocks.

        Validation examples choose the spare parts, and test examples check them. Intervals count the seeds too.

        Args:
            name: a topology, a configuration's label or one run. By default, the recommended or else the best one.
                Seeds that failed are left out, unless all did. Of those that diverged, the initial weights are taken.
            examples: the most held-out examples to use. By default 2,048, or 32,768 tokens.
            kinds: which parts to cut: `"block"`, `"skip"` or both.
            tolerance: how far the loss may rise without the spare parts. By default, by 2% of it.
            on_progress: called with the share of the work that is done.

        Returns:
            What `skipjax.diagnosis.diagnose` does.
        """
        runs = runs_named(self._stored, name)
        first, table = runs[0], runs[0].cell.configuration.training
        recipe = self._cell(first).setup.training if table.get("loss") else Recipe(batch_size=table["batch_size"])
        load = loader_for(self._study) if self._study else refuse_code
        task = Task(self.model(first.name), self.data(first.name), recipe, load)
        weights = [self.weights(run.name, initial=not run.ok) for run in runs]
        return diagnose_runs(task, runs, weights, examples, kinds, tolerance, on_progress)

    def _run(self, name: str) -> Run:
        found = next((run for run in self._stored.runs if run.name == name), None)
        if found is None:
            raise SkipjaxError(f"the study has no finished run {name!r}; use a name from the run column")
        return found

    def _cell(self, run: Run, topology: str | None = None) -> Cell:
        """A cell of the user's study with the run's settings. A folder may come from anyone, so it names no code."""
        if self._study is None:
            raise SkipjaxError(f"run {run.name} uses code or arrays of yours; use Results(folder, study)")
        edition = self._stored.manifest.edition
        study = filled(self._study.model_copy(update={"edition": edition}), defaults_of(edition)["sweep"])
        for cell in cells_of(study, loader_for(study)):
            is_alike = all(str(value) == str(run.cell.settings.get(key)) for key, value in cell.settings.items())
            if is_alike and topology in (None, cell.topology):
                return cell
        raise SkipjaxError(f"the study has no configuration like run {run.name}'s; give the study as it was then")

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=40)
