"""The records in a sweep's folder. A field that format 1 lacked has a default."""

from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from skipjax.training import LENGTH_KEYS

# The label of the topology that a search found.
WINNER = "winner"
# How many of a comparison's best networks have a `Cost` taken, besides the baseline.
MOST_COSTED = 12
_SIZES = ("model.depth", "model.width")
_LENGTHS = tuple(f"training.{key}" for key in ("epochs", *LENGTH_KEYS))
Number = float | None
Matrix = list[list[Number]]


class StoredRecord(BaseModel):
    """In a stored record, None stands for a number that is not finite."""

    model_config = ConfigDict(frozen=True)


class Drawing(StoredRecord):
    """A skip graph, over hidden states numbered from 1."""

    states: int
    skips: list[tuple[int, int]]

    @property
    def is_residual(self) -> bool:
        """Whether each state has one skip, to the next."""
        return self.skips == [(state, state + 1) for state in range(1, self.states)]


class Configuration(StoredRecord):
    """A study's tables as they apply to one cell, with the defaults filled in. A key without a value is left out."""

    data: dict[str, Any]
    model: dict[str, Any]
    training: dict[str, Any]
    posterior: dict[str, Any] | None


class TuningTrial(StoredRecord):
    """A trial's setting and length, and its validation `loss`. A full one has the study's `score` too."""

    rate: float
    merge: str | None
    steps: int
    score: Number
    loss: Number


class Tuned(StoredRecord):
    """How a cell's `keys` were found. The trials cost `spent` full runs, and left `untried_rates` beside the best."""

    keys: list[str]
    trials: list[TuningTrial]
    spent: float
    untried_rates: list[float]


class Length(StoredRecord):
    """How long a cell's runs train. An example that holds no tokens counts as one."""

    steps: int
    batch_size: int
    tokens_per_step: int
    steps_per_epoch: int


class CellEntry(StoredRecord):
    """One topology under one setup. `setup` names its settings, and `label` both.

    `settings` has the keys of its `configuration` that the study varies. `edges` spells out a graph that `topology`
    only names. `chance` has the scores of ignoring the input, and `reading` says what was made of the data.
    `input_shape` is an example's, and `vocabulary` the number of input tokens. A ready-made optimiser has no `rate`.
    `is_compared` marks the topology whose comparison with the baseline was named in advance.
    """

    id: str
    label: str
    setup: str
    topology: str
    skips: int | None
    graph: Drawing | None
    configuration: Configuration
    settings: dict[str, Any]
    is_baseline: bool
    data: str
    classes: int
    class_counts: str = ""
    edges: str | None = None
    chance: dict[str, float] | None = None
    reading: list[str] = []
    tuned: Tuned | None = None
    input_shape: list[int] | None = None
    vocabulary: int = 0
    has_rate: bool = True
    is_compared: bool = False
    length: Length | None = None

    @property
    def spelling(self) -> str:
        """The topology as a study would name it."""
        return self.edges or self.topology

    @property
    def rate(self) -> float | None:
        return self.configuration.training["rate"] if self.has_rate else None

    @property
    def is_scored_on_samples(self) -> bool:
        """Whether its curves are those of a fixed sample of the examples."""
        return any(self.configuration.training.get(key) for key in LENGTH_KEYS)

    @property
    def tuned_rate(self) -> bool:
        return self.tuned is not None and "rate" in self.tuned.keys

    @property
    def merge(self) -> str | None:
        """None for a design, or a network that leaves no choice."""
        return self.configuration.model.get("merge") if self.graph else None


class Trial(StoredRecord):
    """A graph that a search tried, and its validation scores. None means that a run diverged, or was not made."""

    topology: str
    graph: Drawing
    short: float | None
    finalist: bool
    full: float | None


class SearchRecord(StoredRecord):
    """What a search did before its last comparison. `budget` and `spent` count full training runs.

    `rivals` has the validation score of each simple wiring's best trial. One of them became the baseline.
    """

    budget: int
    spent: float
    short_steps: int
    full_steps: int
    full_seeds: int
    trials: list[Trial]
    rivals: dict[str, Number] = {}
    seed: int | None = None


class Manifest(StoredRecord):
    """study.json: all that a report needs to know of the study. `measures` has each one's key in `Measured.values`.

    `sees` has each measure's group. The study chooses by `score`, of which more is better if `prefers_highest`. While
    tuning or a search is under way, `stage` says where it is and the cells are that stage's. A search leaves `search`.
    """

    name: str
    command: str
    skipjax: str
    edition: int
    seeds: list[int]
    varied: list[str]
    measures: dict[str, str]
    cells: list[CellEntry]
    task: str
    metric: str | None
    score: str
    pairing: Literal["inputs", "flow"]
    measure_examples: int
    filter_heatmaps: bool
    execution: dict[str, Any]
    sees: dict[str, str] = {}
    prefers_highest: bool = False
    stage: str = ""
    search: SearchRecord | None = None

    @property
    def size_keys(self) -> list[str]:
        """The keys by which the study's networks grow, or if they do not, by which their training lengthens."""
        varying = [key for key in self.varied if len({str(cell.settings.get(key)) for cell in self.cells}) > 1]
        return [key for key in _SIZES if key in varying] or [key for key in _LENGTHS if key in varying]


def usual_score(task: str, metric: str | None) -> str:
    """What a study chooses by, unless it says otherwise: its error or RMSE, or for a language model its loss."""
    return "loss" if task == "language" or metric is None else metric


class Cost(StoredRecord):
    """One network by itself: operations to predict one example, and the time of a training step on `device`."""

    parameters: int
    operations: float | None
    step_seconds: float
    device: str


class Segment(StoredRecord):
    """How a run was computed, from one step on."""

    device: str
    devices: int
    runs_per_batch: int
    graph: str
    scan: bool
    versions: dict[str, str]
    from_step: int


class ChainDiagnostics(StoredRecord):
    """How well a run's snapshots mixed and how Gaussian they are, as in `skipjax.posterior.Diagnostics`."""

    snapshots: int
    components: int
    mean_ess: Number
    min_ess: Number
    stride: int
    thinned: int
    shapiro_rejection_rate: Number
    anderson_darling: Number


class FullMatrixSummary(StoredRecord):
    """A correlation matrix of all weights, summed up by layer. Only a Laplace posterior's has the last three fields."""

    signed: Matrix
    absolute: Matrix
    explained: Number
    log_volumes: list[Number]
    unit_pairs: Number
    against_snapshots: Number = None
    precision_against_snapshots: Number = None
    kronecker_log_volume: Number = None


class PosteriorResult(StoredRecord):
    """What a study's [posterior] table found for one run.

    `cosines` and `chance` have R and its chance level, by pairing. With `full`, `constant` counts the weights that
    never moved, and `modules` how many of each module's did.
    """

    weights: int
    sketched: bool
    layers: list[str]
    diagnostics: ChainDiagnostics
    cosines: dict[str, Matrix]
    chance: dict[str, Matrix]
    streamed: Matrix
    constant: int = 0
    modules: list[tuple[str, int]] = []
    snapshots: FullMatrixSummary | None = None
    laplace: FullMatrixSummary | None = None

    @property
    def full_matrices(self) -> dict[str, FullMatrixSummary]:
        """Those that the study asked for, by their source."""
        both = {"snapshots": self.snapshots, "laplace": self.laplace}
        return {source: summary for source, summary in both.items() if summary}


class SignalRecord(StoredRecord):
    """A run's signal, as in `skipjax.diagnosis`. Each of the `figures` has a row for each entry of its history."""

    outline: dict[str, list[Any]]
    figures: dict[str, Matrix]


class RunResult(StoredRecord):
    """result.json. `history` has a value, or for "rho" a row, for each logged epoch. `files` has their checksums.

    `posterior_fault` says why a posterior that the study asked for could not be analysed.
    """

    identity: dict[str, Any]
    seed: int
    status: Literal["ok", "diverged"]
    data: str
    metrics: dict[str, float | None]
    history: dict[str, Any]
    batch: str
    execution: list[Segment]
    posterior: PosteriorResult | None = None
    posterior_fault: str | None = None
    signal: SignalRecord | None = None
    files: dict[str, str] = {}


class Correlation(StoredRecord):
    """R and its chance level, each a square of layers by layers."""

    R: Any
    chance: Any


class Measured(StoredRecord):
    """measures.json. `correlation` is by pairing, and was taken at this `revision` of `wc`.

    `windows` gives the axes of each convolution's kernel, and `scores` a classifier's balanced error and AUC.
    `examples` is the checksum of examples.safetensors.
    """

    values: dict[str, float | None] = {}
    revision: int = 0
    layers: list[str] | None = None
    windows: dict[str, str] | None = None
    correlation: dict[str, Correlation] = {}
    scores: dict[str, float | None] = {}
    examples: str | None = None


class ExampleScores(NamedTuple):
    """One split of examples.safetensors. Each array has an entry for each example.

    A score is the sum of its `totals` over that of the `positions`, which are more than 1 only in a row of text.
    Related examples have the same number in `units`.
    """

    totals: dict[str, np.ndarray]
    positions: np.ndarray
    units: np.ndarray
