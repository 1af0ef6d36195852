"""A study's [posterior] table, and the analysis that it asks for."""

import functools
import itertools
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from skipjax._common.settings import Settings
from skipjax._common.strict_json import plain
from skipjax.errors import SkipjaxError
from skipjax.measures import chance_matrix, correlation_matrix, pairings_of
from skipjax.models import FromNNX, in_mode, mode_arguments
from skipjax.posterior import (
    FullCorrelation,
    Moments,
    Snapshots,
    by_layer,
    check_full,
    check_storage,
    gauss_newton,
    gaussian_diagnostics,
    kronecker_laplace,
    snapshot_correlation,
    to_correlation,
    unit_pairs,
)
from skipjax.store import FullMatrixSummary, PosteriorResult
from skipjax.training import BatchState, Observer, State, Task, Trainer

SKETCH = 8192


class PosteriorSpec(Settings):
    """What to find out about the posterior round each trained network. See `docs/guides/posteriors.md`."""

    snapshots: int = Field(2400, ge=10, le=100_000)
    every: PositiveInt = 1
    window: int = Field(100, ge=2)
    components: PositiveInt = 30
    rank: NonNegativeInt = 0
    full: bool = False
    laplace: bool = False
    prior_std: PositiveFloat = 1.0
    laplace_examples: PositiveInt = 10_000

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.snapshots < self.window + 4:
            raise SkipjaxError(
                f"{self.snapshots} snapshots do not fill a window of {self.window}; take more, or shorten it"
            )
        if self.rank == 1:
            raise SkipjaxError("a rank of 1 has no covariance; give 2 or more, or 0 to store no SWAG posterior")
        if self.laplace and not self.full:
            raise SkipjaxError(
                "the Laplace posterior is compared with the snapshots' full matrix; also set full = true"
            )
        return self


class RunAnalysis(NamedTuple):
    """One run's posterior and the arrays to store with it, or the `fault` that kept it from being analysed."""

    result: PosteriorResult | None
    arrays: dict[str, Any]
    fault: str | None = None


def extra_steps(spec: PosteriorSpec) -> int:
    return spec.snapshots * spec.every


def values_held(spec: PosteriorSpec, weights: int) -> int:
    """The float32 values that a run of so many weights holds while it is analysed."""
    return spec.snapshots * (weights if spec.full else min(weights, SKETCH)) + (spec.rank + 3) * weights


def values_stored(spec: PosteriorSpec, weights: int) -> int:
    return (spec.rank + 2 if spec.rank else 0) * weights + (spec.full + spec.laplace) * weights**2


def check(spec: PosteriorSpec, task: Task) -> None:
    """Refuse, before any training, what cannot be done."""
    weights = task.parameter_count
    if spec.laplace and (task.data.task != "classification" or task.recipe.loss or isinstance(task.model, FromNNX)):
        raise SkipjaxError(
            "the Laplace posterior needs a linen classifier and the built-in loss; remove posterior.laplace"
        )
    if spec.full:
        check_full(weights)
    check_storage(values_held(spec, weights), f"one run's {spec.snapshots:,} snapshots and rank-{spec.rank} summary")


@functools.cache
def _recorder(every: int) -> Observer:
    """One function for each spacing, since the trainer compiles once for each function."""

    def record(carry: tuple[Snapshots, Moments], params: Any, step: jax.Array) -> tuple[Snapshots, Moments]:
        due = step % every == 0
        return carry[0].record(params, due), carry[1].record(params, due)

    return record


def _summary(full: FullCorrelation, task: Task, params: Any, **of_laplace: float) -> FullMatrixSummary:
    layers = task.stored_layers.layers
    values = by_layer(full, params, layers)._asdict() | {"unit_pairs": unit_pairs(full, params, layers)}
    return FullMatrixSummary(**plain(values | of_laplace))


def _laplace(
    spec: PosteriorSpec, task: Task, state: State, sampled: FullCorrelation
) -> tuple[FullMatrixSummary, np.ndarray]:
    """The dense Laplace posterior's correlations, for the weights that moved between the snapshots."""
    examples = len(task.data.train.y)
    x = task.data.scale(task.data.train.x[np.random.default_rng(0).permutation(examples)[: spec.laplace_examples]])
    curvature = gauss_newton(lambda w, x: task.outputs({"params": w, **state.stats}, x, state.gates), state.params, x)
    # Rounding leaves eigenvalues a little below 0, which n times over could outweigh the prior.
    values, vectors = np.linalg.eigh(curvature)
    stiffness = examples * values.clip(0) + spec.prior_std**-2
    vectors = vectors[sampled.kept]
    dense = sampled._replace(matrix=to_correlation(vectors / stiffness @ vectors.T))
    precision = to_correlation(vectors * stiffness @ vectors.T)
    model, mode = in_mode(task.model, False), mode_arguments(task.model, False, state.gates)
    factored = kronecker_laplace(model, state.variables, x, prior_std=spec.prior_std, examples=examples, **mode)
    upper = np.triu_indices(len(sampled.kept), 1)
    summary = _summary(
        dense,
        task,
        state.params,
        against_snapshots=np.corrcoef(dense.matrix[upper], sampled.matrix[upper])[0, 1],
        precision_against_snapshots=np.corrcoef(precision[upper], sampled.matrix[upper])[0, 1],
        kronecker_log_volume=float(jax.jit(type(factored).log_volume)(factored)),
    )
    return summary, dense.matrix


def _owners(params: Any, kept: np.ndarray) -> list[tuple[str, int]]:
    """The modules in the order of a snapshot, each with how many of its weights are kept."""
    named = [
        (jax.tree_util.keystr(path[:-1], simple=True, separator="/"), leaf.size)
        for path, leaf in jax.tree.leaves_with_path(params)
    ]
    owner = np.repeat([name for name, _ in named], [size for _, size in named])[kept]
    return [(str(name), len(list(weights))) for name, weights in itertools.groupby(owner)]


def _analyse_run(spec: PosteriorSpec, task: Task, state: State, values: np.ndarray, moments: Moments) -> RunAnalysis:
    params = state.params
    inventory = task.stored_layers
    pairings = pairings_of(inventory)
    record: dict[str, Any] = {
        "weights": task.parameter_count,
        "sketched": values.shape[1] < task.parameter_count,
        "layers": [layer.name for layer in inventory.layers],
        "diagnostics": asdict(gaussian_diagnostics(values, window=spec.window, components=spec.components)),
        "cosines": {pairing: np.asarray(correlation_matrix(params, pairing, layout=inventory)) for pairing in pairings},
        "chance": {pairing: chance_matrix(params, pairing, layout=inventory) for pairing in pairings},
        "streamed": np.asarray(jax.jit(Moments.layer_correlation)(moments)),
    }
    arrays: dict[str, Any] = {}
    if spec.rank:
        swag = jax.jit(Moments.swag)(moments)
        arrays["swag"] = {"mean": swag.mean, "std": swag.std, "factors": swag.factors}
    if spec.full:
        sampled = snapshot_correlation(values, spec.window)
        record |= {"constant": len(sampled.constant), "modules": _owners(params, sampled.kept)}
        record["snapshots"] = _summary(sampled, task, params)
        arrays |= {"kept": sampled.kept, "snapshots": sampled.matrix.astype(np.float32)}
        if spec.laplace:
            record["laplace"], matrix = _laplace(spec, task, state, sampled)
            arrays["laplace"] = matrix.astype(np.float32)
    return RunAnalysis(PosteriorResult(**plain(record)), arrays)


def analyse(spec: PosteriorSpec, trainer: Trainer, progress: BatchState) -> list[RunAnalysis]:
    """Analyse each run of a trained batch. This uses up `progress.state`.

    The tail goes on at its small rate while snapshots are taken. Cosines and curvature are those of the weights at
    its usual end. A run that cannot be analysed gets a `fault` and no result, so that its training is kept.
    """

    def start(_: None, trained: Any) -> tuple[Snapshots, Moments]:
        params = trainer.task.as_stored(trained)
        snapshots = Snapshots.start(params, spec.snapshots, None if spec.full else SKETCH)
        return snapshots, Moments.start(params, max(2, spec.rank), trainer.task.stored_layers.layers)

    # A copy, because the steps that follow reuse the state's memory.
    final = trainer.stored(progress.state)
    carry = trainer.over_runs(start)(None, progress.state.params)
    _, carry = trainer.observe(progress.state, progress.step, extra_steps(spec), _recorder(spec.every), carry)
    carry = jax.device_get(carry)
    analyses = []
    for row in range(len(final.seed)):
        state, (snapshots, moments) = jax.tree.map(lambda array, row=row: array[row], (final, carry))
        try:
            analyses.append(_analyse_run(spec, trainer.task, state, snapshots.values, moments))
        except SkipjaxError as error:
            analyses.append(RunAnalysis(None, {}, fault=str(error)))
    return analyses
