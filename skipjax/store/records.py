"""The records in a sweep's folder. A field that format 1 lacked has a default."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """In a stored record, None stands for a number that is not finite."""

    model_config = ConfigDict(frozen=True)


class Drawing(Record):
    """A skip graph, over hidden states numbered from 1."""

    states: int
    skips: list[tuple[int, int]]


class CellEntry(Record):
    """One topology under one setup. `setup` names its settings, and `label` both.

    `edges` spells out a graph that `topology` only names. `chance` has the scores of ignoring the input.
    `named_baseline` is true if the study names this topology as its baseline. `reading` says what was made of the data.
    """

    id: str
    label: str
    setup: str
    topology: str
    skips: int | None
    graph: Drawing | None
    settings: dict[str, Any]
    data: str
    classes: int
    class_counts: str = ""
    edges: str | None = None
    chance: dict[str, float] | None = None
    named_baseline: bool = False
    reading: list[str] = []


class Trial(Record):
    """A graph that a search tried, and its validation scores. None means that a run diverged, or was not made."""

    topology: str
    graph: Drawing
    short: float | None
    finalist: bool
    full: float | None


class SearchRecord(Record):
    """What a search did before its last comparison. `budget` and `spent` count full training runs."""

    budget: int
    spent: float
    short_steps: int
    full_steps: int
    full_seeds: int
    trials: list[Trial]


class Manifest(Record):
    """study.json: all that a report needs to know of the study. `measures` has each one's key in `Measured.values`.

    `sees` has each measure's group, and `prefers_highest` is true if a higher `choose_by` is better. While a search is
    under way, `stage` says where it is and the cells are that stage's. At its end it leaves `search`.
    """

    name: str
    command: str
    skipjax: str
    study: dict[str, Any]
    seeds: list[int]
    varied: list[str]
    measures: dict[str, str]
    cells: list[CellEntry]
    task: str = "classification"
    metric: str | None = "error"
    sees: dict[str, str] = {}
    prefers_highest: bool = False
    stage: str = ""
    search: SearchRecord | None = None

    def setting(self, cell: CellEntry, key: str) -> Any:
        """A setting such as "model.width" in one cell, whether the study varies it or not. None for a default."""
        table, _, name = key.partition(".")
        return cell.settings.get(key, self.study[table].get(name))


class Cost(Record):
    """One network by itself: operations to predict one example, and the time of a training step on `device`."""

    parameters: int
    operations: float | None
    step_seconds: float
    device: str


class Segment(Record):
    """How a run was computed, from one step on."""

    device: str
    devices: int
    runs_per_batch: int
    graph: str
    scan: bool
    versions: dict[str, str]
    from_step: int


class RunResult(Record):
    """result.json. `history` has a value, or for "rho" a row, for each logged epoch. `files` has their checksums."""

    identity: dict[str, Any]
    seed: int
    status: Literal["ok", "diverged"]
    data: str
    metrics: dict[str, float | None]
    history: dict[str, Any]
    batch: str
    execution: list[Segment]
    posterior: dict[str, Any] | None = None
    files: dict[str, str] = {}


class Correlation(Record):
    """R and its chance level, each a square of layers by layers."""

    R: Any
    chance: Any


class Measured(Record):
    """measures.json. `correlation` is by pairing, and was taken at this `revision` of `wc`.

    `windows` gives the axes of each convolution's kernel, and `scores` a classifier's balanced error and AUC.
    """

    values: dict[str, float | None] = {}
    revision: int = 0
    layers: list[str] | None = None
    windows: dict[str, str] | None = None
    correlation: dict[str, Correlation] = {}
    scores: dict[str, float | None] = {}
