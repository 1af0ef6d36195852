"""A certificate study's priors. Nothing that makes one is ever given the examples that the bound is evaluated on."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax._common.progress import OnProgress
from skipjax.bounds import FEWEST_EXAMPLES, Prior
from skipjax.certificates.study import CertificateStudy
from skipjax.data import Dataset, Split, moments
from skipjax.errors import SkipjaxError
from skipjax.layers import flatten
from skipjax.training import Task, train_task

_SPLIT = 0x5B17


def divide(data: Dataset, share: float, seed: int) -> tuple[Dataset, Split]:
    """The prior's data, scaled by its own moments or by fixed numbers, and the examples left for the bound."""
    total = len(data.train.y)
    order = np.random.default_rng([seed, _SPLIT]).permutation(total)
    assert data.sampling is not None
    counted = data.sampling.counted["train"][order]
    sets = data.sampling.sets["train"][order]
    # Related examples follow the one of them that counts.
    is_own = np.isin(sets, sets[counted & (np.arange(total) < round(share * total))])
    own, left = order[is_own], order[counted & ~is_own]
    if len(left) < FEWEST_EXAMPLES or (share and not len(own)):
        raise SkipjaxError(
            f"prior.share = {share} leaves {len(own):,} examples for the prior and {len(left):,} for the bound, "
            f"which needs {FEWEST_EXAMPLES}; change the share or give more data"
        )
    seen, unseen = data.train.take(own), data.train.take(left)
    if share:
        mean, std = moments(seen.x)
    elif data.offset is not None:
        raise SkipjaxError(
            f"feature {np.flatnonzero(data.offset)[0]} is too far from 0 for float32, and a prior without data may not "
            "take its origin from the examples; subtract a round number from it, or raise prior.share"
        )
    else:
        # One blank example tells the model its input's shape.
        seen = Split(np.zeros_like(unseen.x[:1]), np.zeros_like(unseen.y[:1]))
        mean, std = np.zeros_like(data.mean), np.full_like(data.std, 255 if seen.x.dtype == np.uint8 else 1)
    # Training logs a test score, for which a few of its own examples will do.
    return dataclasses.replace(data, train=seen, test=seen.take(slice(8)), validation=None, mean=mean, std=std), unseen


@dataclass(frozen=True, eq=False)
class Classifier:
    """A network whose input scaling and batch statistics are frozen at its prior's."""

    task: Task
    stats: dict[str, Any]

    def __call__(self, params: Any, x: jax.Array) -> jax.Array:
        return self.task.outputs({"params": params, **self.stats}, self.task.data.scale(x))


def _deviations(task: Task, params: Any, scale: float) -> Any:
    """scale / sqrt(fan-in) for each kernel, and the smallest of those for every other array."""
    kernels = {layer.array: scale * layer.fan_in**-0.5 for layer in task.stored_layers.layers}
    leaves = sorted(flatten(params), key=lambda leaf: leaf.position or 0)
    return jax.tree.unflatten(
        jax.tree.structure(params), [kernels.get(leaf.name, min(kernels.values())) for leaf in leaves]
    )


def _trained(task: Task, seed: int, on_progress: OnProgress) -> dict[str, Any]:
    (outcome,) = train_task(task, [seed], lambda step: on_progress(step / task.timeline.total))
    if outcome.status != "ok":
        raise SkipjaxError("the prior's training diverged; lower training.rate")
    return outcome.final


def make_prior(
    study: CertificateStudy, task: Task, choices: int, on_progress: OnProgress, centre: dict[str, Any] | None = None
) -> tuple[Classifier, Prior]:
    """Centre a prior on stored variables, the last ones of training on the task's data, or the initial ones."""
    if centre is None and study.prior.share:
        centre = _trained(task, study.seed, on_progress)
    stats = dict(centre or jax.jit(task.initial_variables)(jnp.uint32(study.seed)))
    params = stats.pop("params")
    return Classifier(task, stats), Prior(params, _deviations(task, params, study.prior.scale), choices)
