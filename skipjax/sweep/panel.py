"""All of a sweep's classifiers, set before the same new inputs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skipjax._common.progress import OnProgress
from skipjax.analysis import failure_of
from skipjax.data import Encoded, Encoding
from skipjax.errors import SkipjaxError
from skipjax.prediction import Predictor
from skipjax.stats import Pool
from skipjax.store import Run


class Panel:
    """Its members are the configurations, each with its seeds together, or if `is_by_run` the single runs.

    `usual` names the member that is made of the `chosen` runs, or the first of them. Runs that failed are no members.
    """

    def __init__(
        self,
        runs: list[Run],
        chosen: list[Run],
        predictor_of: Callable[[list[Run]], Predictor],
        inputs: Any,
        decimal: str | None,
        is_by_run: bool,
    ) -> None:
        self._predictor_of, self._given, self._decimal, self._is_by_run = predictor_of, inputs, decimal, is_by_run
        self._cells: dict[str, list[Run]] = {}
        named = {run.name for run in chosen}
        for run in runs:
            if run.name in named or not failure_of(run):
                self._cells.setdefault(run.cell.label, []).append(run)
        self._is_by_run |= len(chosen) < len(self._cells[chosen[0].cell.label])
        self.usual = chosen[0].name if self._is_by_run else chosen[0].cell.label
        self._encoded: list[tuple[Encoding, Encoded]] = []
        # The first configuration's, so that files of labels still fit when the recommendation changes.
        first = predictor_of(next(iter(self._cells.values()))[:1])
        self.classes = first.encoding.names
        self.inputs = self._inputs_for(first)

    def _inputs_for(self, predictor: Predictor) -> Encoded:
        """A study may vary its data, and with that the encoding."""
        if predictor.encoding.names != self.classes:
            raise SkipjaxError("this sweep's networks do not all know the same classes; sweep each data set by itself")
        for encoding, encoded in self._encoded:
            if encoding is predictor.encoding:
                return encoded
        self._encoded.append((predictor.encoding, predictor.encode(self._given, decimal=self._decimal)))
        return self._encoded[-1][1]

    def _probabilities(self, on_progress: OnProgress) -> Iterator[tuple[str, np.ndarray]]:
        for done, (label, runs) in enumerate(self._cells.items(), 1):
            predictor = self._predictor_of(runs)
            inputs = self._inputs_for(predictor)
            if self._is_by_run:
                yield from ((run.name, predictor.answers(inputs, run.name)) for run in runs)
            else:
                yield label, predictor.answers(inputs)
            on_progress(done / len(self._cells))

    def pool(self, on_progress: OnProgress) -> Pool:
        return Pool(self._probabilities(on_progress), self.classes)
