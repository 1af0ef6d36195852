"""A folder's finished runs, as a user reads them from Python."""

from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import pandas as pd

from skipjax._common.defaults import defaults_of, filled
from skipjax.errors import SkipjaxError
from skipjax.models import Architecture, Inputs, ModelSpec, architecture_of
from skipjax.store import Run, StoredStudy, digest
from skipjax.studies import loader_for, refuse_code
from skipjax.sweep.planning.study import Study, cells_of


class Results:
    """The finished runs of the study last run in a folder."""

    def __init__(self, folder: str | Path, study: Study | str | Path | None = None) -> None:
        """Read a sweep's results.

        Args:
            folder: its output folder.
            study: the `Study` or its file. Only `model` needs it, for a network or block of your own.
        """
        self._stored = StoredStudy(folder)
        self._study = study if study is None or isinstance(study, Study) else Study.from_toml(study)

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
            A linen module, whose `apply` takes that run's `weights` and inputs that are scaled as in training.
        """
        found = next((one for one in self._stored.runs if one.name == run), None)
        if found is None:
            raise SkipjaxError(f"the study has no finished run {run!r}; use a name from the run column")
        cell = found.cell
        for architecture in self._architectures(found):
            graph = architecture.topologies(cell.edges or cell.topology)[0].graph
            if digest(architecture.identity(graph)) == digest(found.result.identity["model"]):
                inputs = Inputs(tuple(cell.input_shape) if cell.input_shape else None, cell.vocabulary)
                return architecture.build(cell.classes, graph, inputs)
        raise SkipjaxError(f"run {run} was trained with other code or settings; give the study as it was then")

    def _architectures(self, run: Run) -> list[Architecture]:
        """Those that the run may have. A folder may come from anyone, so only the user's study can name code."""
        edition, table = self._stored.manifest.edition, run.cell.configuration.model
        is_own = "source" in run.result.identity["model"] or any(
            str(table.get(key)).startswith("<") for key in ("name", "block")
        )
        if not is_own:
            return [architecture_of(ModelSpec.from_dict(table), refuse_code, edition)]
        if self._study is None:
            raise SkipjaxError(f"run {run.name} uses code of yours; read the folder with Results(folder, study)")
        study = filled(self._study.model_copy(update={"edition": edition}), defaults_of(edition)["sweep"])
        varied = {key: str(value) for key, value in run.cell.settings.items() if key in ("model.name", "model.block")}
        cells = [
            cell.at(None, run.cell.merge)
            for cell in cells_of(study, loader_for(study))
            if all(str(cell.settings.get(key)) == value for key, value in varied.items())
        ]
        depth = run.cell.graph.states + 1 if run.cell.graph else None
        return [cell.architecture for cell in cells if depth is None or cell.graph is None or cell.graph.depth == depth]

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=40)
