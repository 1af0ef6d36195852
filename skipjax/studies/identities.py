"""What decides a run's result, as plain data. What equals the first edition's default is left out."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from skipjax._common.defaults import FIRST, departures
from skipjax._common.live import Live, is_own
from skipjax._common.user_code import Loader
from skipjax.data import Dataset
from skipjax.models import ModelSpec
from skipjax.store import digest
from skipjax.training import Recipe, Task, batch_shapes, refuse_untrainable


def data_identity(data: Dataset) -> dict[str, Any]:
    identity: dict[str, Any] = {"examples": data.digest, "classes": data.classes, "augment": data.augment}
    # Several regression targets give their names to the metrics.
    targets = data.class_names if data.task == "regression" and data.classes > 1 else None
    later = {"task": data.task != "classification" and data.task, "vocabulary": data.vocabulary, "targets": targets}
    return identity | {key: value for key, value in later.items() if value}


def recipe_sources(recipe: Recipe, load: Loader) -> dict[str, str]:
    """The digest of each piece of the user's code that a recipe names."""
    named = {"optimizer_source": recipe.optimizer, "loss_source": recipe.loss}
    return {key: load(name).digest for key, name in named.items() if isinstance(name, str) and is_own(name)}


def unused_keys(recipe: Recipe) -> set[str]:
    """The keys that have no effect on the result, given the recipe's others."""
    unused = {"remat"}
    if not recipe.decorrelation:
        unused |= {"decorrelation_every", "cross_layer"}
    if recipe.steps:
        unused |= {"epochs", "tail_epochs", "log_every"}
    if recipe.optimizer == "sgd":
        unused.add("beta2")
    return unused


def recipe_identity(recipe: Recipe, load: Loader) -> dict[str, Any]:
    values = recipe.model_dump(mode="json", exclude=unused_keys(recipe)) | {"rate": recipe.peak_rate}
    return departures(values, FIRST["sweep"]["training"]) | recipe_sources(recipe, load)


def holds_live_code(model: ModelSpec, recipe: Recipe) -> bool:
    return any(isinstance(code, Live) for code in (model.name, model.block, recipe.optimizer, recipe.loss))


def traced_digest(task: Task) -> str:
    """Stands for code that has no file: a digest of the programs that it traces to, with the arrays that they hold."""
    refuse_untrainable(task)
    # Whether blocks are scanned depends on the machine and the release, and must not rename a run.
    task = dataclasses.replace(task, unrolled=True) if task.stacking else task
    seed, batch = jax.ShapeDtypeStruct((), jnp.uint32), batch_shapes(task)
    state, step = task.state_shapes, jax.ShapeDtypeStruct((), jnp.int32)

    def text(function: Callable[..., Any], *arguments: Any) -> str:
        # A function of its own, since the program is named after it.
        return jax.jit(lambda *given: function(*given)).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()

    return digest([text(task.start, seed), text(task.step, state, batch, step), text(task.score, state, batch)])[:16]
