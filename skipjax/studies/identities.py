"""What decides a run's result, as plain data. What equals the first edition's default is left out."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from skipjax._common.defaults import FIRST, departures
from skipjax._common.devices import on_cpu, traced_for
from skipjax._common.live import Live, is_own
from skipjax._common.user_code import Loader
from skipjax.data import Dataset, DataSpec
from skipjax.models import ModelSpec
from skipjax.store import digest
from skipjax.training import Recipe, Task, batch_shapes, matrices, refuse_untrainable, schedule_free_in

_FIRST_MODE_NAMES = {"train", "training", "is_training", "deterministic", "use_running_average"}


def data_identity(data: Dataset) -> dict[str, Any]:
    augment = data.augment if isinstance(data.augment, bool) else str(data.augment)
    identity: dict[str, Any] = {"examples": data.digest, "classes": data.classes, "augment": augment}
    # Several regression targets give their names to the metrics.
    targets = data.class_names if data.task == "regression" and data.classes > 1 else None
    later = {"task": data.task != "classification" and data.task, "vocabulary": data.vocabulary, "targets": targets}
    return identity | {key: value for key, value in later.items() if value}


def named_sources(recipe: Recipe, data: Dataset, load: Loader) -> dict[str, str]:
    """The digest of each piece of the user's code that a training step calls, besides the model."""
    named = {"optimizer_source": recipe.optimizer, "loss_source": recipe.loss, "augment_source": data.augment}
    return {key: load(name).digest for key, name in named.items() if isinstance(name, str) and is_own(name)}


def unused_keys(recipe: Recipe) -> set[str]:
    """The keys that have no effect on the result, given the recipe's others."""
    unused = {"remat"}
    if not recipe.decorrelation:
        unused |= {"decorrelation_every", "cross_layer"}
    if recipe.length_key:
        unused |= {"epochs", "tail_epochs", "log_every"}
    if recipe.optimizer == "sgd":
        unused.add("beta2")
    return unused


def recipe_identity(recipe: Recipe, task: Task) -> dict[str, Any]:
    """A length that is given otherwise counts as the steps that it comes to in this task."""
    recipe = recipe.lasting(task.recipe.steps) if task.recipe.steps else recipe
    values = recipe.model_dump(mode="json", exclude=unused_keys(recipe)) | {"rate": recipe.peak_rate}
    return departures(values, FIRST["sweep"]["training"]) | named_sources(recipe, task.data, task.load)


def treatment(task: Task) -> list[str]:
    """What training does for the user's code that releases 0.1 and 0.2 did not. Their runs of such code were wrong."""
    recipe, found = task.recipe, {}
    if not task.is_own and not is_own(recipe.optimizer):
        return []
    refuse_untrainable(task)
    found["schedule-free"] = schedule_free_in(task.state_shapes.optimizer) is not None
    if task.is_own:
        trained = task.trained
        found["mode"] = not _FIRST_MODE_NAMES.issuperset(task.mode_names)
        found["sown losses"] = bool(task.sown_losses)
        found["frozen arrays"] = trained.roles.frozen is not None
        found["traced roles"] = recipe.optimizer == "muon" or (
            recipe.optimizer == "adamw" and trained.roles.decayed != matrices(trained.params, trained.layers)
        )
    return [name for name, applies in found.items() if applies]


def holds_live_code(model: ModelSpec, recipe: Recipe, data: DataSpec) -> bool:
    codes = model.name, model.block, recipe.optimizer, recipe.loss, data.augment
    return any(isinstance(code, Live) for code in codes)


def traced_digest(task: Task) -> str:
    """Stands for code that has no file: a digest of the programs that it traces to, with the arrays that they hold."""
    refuse_untrainable(task)
    # Which kernels run, and whether blocks are scanned, depends on the machine and must not rename a run.
    task = dataclasses.replace(task, unrolled=True) if task.stacking or not on_cpu() else task
    seed, step = jax.ShapeDtypeStruct((), jnp.uint32), jax.ShapeDtypeStruct((), jnp.int32)

    def text(function: Callable[..., Any], *arguments: Any) -> str:
        # A function of its own, since the program is named after it.
        return jax.jit(lambda *given: function(*given)).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()

    with traced_for("cpu"):
        state, batch = task.state_shapes, batch_shapes(task)
        programs = [text(task.start, seed), text(task.step, state, batch, step), text(task.score, state, batch)]
    return digest(programs)[:16]
