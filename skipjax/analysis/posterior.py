"""What a study's posteriors show: whether they are Gaussian, and whether R from weight cosines agrees with them."""

import itertools
from dataclasses import dataclass

import numpy as np

from skipjax.analysis.cells import summary
from skipjax.stats import Association, Estimate, associate
from skipjax.store import ChainDiagnostics, PosteriorResult, Run

SOURCES = ("snapshots", "laplace")
# Each kind of entry of R: its name, its pairing, and whether it lies within a layer.
_KINDS = (("within layers", "inputs", True), ("across, inputs", "inputs", False), ("across, flow", "flow", False))
_FIT = ("explained", "unit_pairs", "against_snapshots", "precision_against_snapshots", "kronecker_log_volume")


@dataclass(frozen=True)
class Agreement:
    """For one kind of entry of R, over all runs: its `cosine` values, and the posterior's mean |correlation| there.

    `means` has the mean cosine, chance level, |correlation| and signed correlation.
    """

    source: str
    kind: str
    cosine: np.ndarray
    absolute: np.ndarray
    means: tuple[float, ...]
    association: Association


@dataclass(frozen=True)
class MeanEntries:
    """The mean of some entries of R: from weight cosines, by chance, and from snapshots."""

    cosines: float
    chance: float
    snapshots: float


@dataclass(frozen=True)
class CellPosterior:
    """One configuration's posteriors, as means over its runs. `first` is the run whose matrices are drawn.

    `log_volumes` and `fit` are by source. The first has a value for each layer, and the second for each of `_FIT`.
    """

    label: str
    first: Run
    result: PosteriorResult
    runs: int
    score: float
    diagnostics: dict[str, float]
    within: MeanEntries
    across: MeanEntries
    log_volumes: dict[str, list[Estimate]]
    fit: dict[str, dict[str, Estimate]]


@dataclass(frozen=True)
class Posteriors:
    """`score` names the column behind each cell's score, and `faults` are the runs that could not be analysed."""

    score: str
    cells: list[CellPosterior]
    agreements: list[Agreement]
    faults: list[Run]
    any_sketched: bool

    @property
    def sources(self) -> list[str]:
        """Where the full correlation matrices came from."""
        return [source for source in SOURCES if any(source in cell.fit for cell in self.cells)]


def _entries(results: list[PosteriorResult], pairing: str, source: str) -> np.ndarray:
    """(run, is within a layer, cosine, chance, mean |correlation|, mean correlation) for each defined entry of R."""
    rows = []
    for run, result in enumerate(results):
        full = result.full_matrices[source]
        values = np.array([result.cosines[pairing], result.chance[pairing], full.absolute, full.signed], float)
        rows += [(run, i == j, *values[:, i, j]) for i, j in np.argwhere(np.triu(np.isfinite(values).all(0)))]
    return np.array(rows, float).reshape(-1, 6)


def _agreement(results: list[PosteriorResult], source: str, kind: str, pairing: str, within: bool) -> Agreement:
    having = [result for result in results if source in result.full_matrices and pairing in result.cosines]
    entries = _entries(having, pairing, source)
    run, _, cosine, chance, absolute, signed = entries[entries[:, 1] == within].T
    means = tuple(summary(column).value for column in (cosine, chance, absolute, signed))
    return Agreement(source, kind, cosine, absolute, means, associate(cosine, absolute, groups=run))


def _mean_entries(results: list[PosteriorResult], within: bool) -> MeanEntries:
    chance = np.array(results[0].chance["inputs"], float)
    diagonal = np.eye(len(chance), dtype=bool)
    entries = diagonal if within else ~diagonal & np.isfinite(chance)
    return MeanEntries(
        cosines=summary(np.array(result.cosines["inputs"], float)[entries] for result in results).value,
        chance=summary(chance[entries]).value,
        snapshots=summary(np.array(result.streamed, float)[entries] for result in results).value,
    )


def _cell(runs: list[Run], score: str) -> CellPosterior:
    results = [run.result.posterior for run in runs if run.result.posterior]
    full = {source: [result.full_matrices[source] for result in results] for source in results[0].full_matrices}
    return CellPosterior(
        label=runs[0].cell.label,
        first=runs[0],
        result=results[0],
        runs=len(runs),
        score=summary(run.metric(score) for run in runs).value,
        diagnostics={
            name: summary(getattr(result.diagnostics, name) for result in results).value
            for name in ChainDiagnostics.model_fields
        },
        within=_mean_entries(results, within=True),
        across=_mean_entries(results, within=False),
        log_volumes={
            source: [summary(layer) for layer in zip(*(one.log_volumes for one in summaries), strict=True)]
            for source, summaries in full.items()
        },
        fit={
            source: {name: summary(getattr(one, name) for one in summaries) for name in _FIT}
            for source, summaries in full.items()
        },
    )


def posteriors_in(runs: list[Run], score: str) -> Posteriors:
    """Empty, unless the study has a [posterior] table."""
    analysed = [run for run in runs if run.result.posterior]
    results = [run.result.posterior for run in runs if run.result.posterior]
    sources = [source for source in SOURCES if any(source in result.full_matrices for result in results)]
    return Posteriors(
        score=score,
        cells=[_cell(list(group), score) for _, group in itertools.groupby(analysed, lambda run: run.cell.id)],
        agreements=[_agreement(results, source, *kind) for source in sources for kind in _KINDS],
        faults=[run for run in runs if run.result.posterior_fault],
        any_sketched=any(result.sketched for result in results),
    )
