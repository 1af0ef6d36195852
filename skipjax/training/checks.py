"""What is refused before any training: a model, loss or optimiser that does not fit the data or each other."""

import functools
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.errors import InvalidRngError

from skipjax.errors import SkipjaxError, blaming
from skipjax.models import scaling_of
from skipjax.training.intentions import refuse_unclear_sowing, refuse_unknown_mode
from skipjax.training.placement import Profile, batch_shapes, profile
from skipjax.training.steps import State, Task

_PROFILES: "weakref.WeakKeyDictionary[Task, Profile]" = weakref.WeakKeyDictionary()
_NEEDED = {
    "classification": "a logit for each class",
    "regression": "a number for each target",
    "language": "logits for the next token at each position",
    "custom": "one array",
}


def _check_recipe(task: Task) -> None:
    recipe, kind = task.recipe, task.data.task
    if kind == "custom" and not recipe.loss:
        raise SkipjaxError('the task "custom" has no loss; name yours in training.loss, as "module:function"')
    if recipe.label_smoothing and not task.objective.has_logits:
        raise SkipjaxError(f"label_smoothing needs classes, and the task is {kind}; remove it")
    if scaling_of(task.model) and recipe.optimizer != "adamw":
        raise SkipjaxError(
            'CompleteP\'s rules are for AdamW; set training.optimizer = "adamw", or remove base_width and base_depth'
        )
    if task.data.stream and not recipe.steps and "epochs" not in recipe.model_fields_set:
        raise SkipjaxError(
            f"the usual {recipe.epochs} epochs are too many for {task.data.training_examples:,} examples; give a "
            "length under [training]: steps, tokens_per_parameter, operations or epochs"
        )
    _ = task.class_weights
    if task.timeline.warmup >= task.timeline.scheduled:
        raise SkipjaxError(
            f"the warm-up of {task.timeline.warmup:,} steps outlasts the training, of {task.timeline.scheduled:,}; "
            "lower training.warmup_steps"
        )


def _refuse_seeing_ahead(task: Task) -> None:
    """Change the tokens from some position on, and see whether any earlier prediction moves."""
    length = task.data.train.x.shape[1]
    later = np.arange(length)[None] >= np.linspace(1, length - 1, 4).astype(int)[:, None]
    x = np.random.default_rng(0).integers(task.data.vocabulary, size=later.shape, dtype=np.int32)

    variables, generator = task.drawing(0), np.random.default_rng(0)
    # A branch that starts at 0 would hide what it reads.
    params = jax.tree.map(lambda w: w + 0.02 * generator.standard_normal(w.shape, np.float32), variables["params"])
    outputs = functools.partial(jax.jit(task.outputs), variables | {"params": params})
    before, after = (np.asarray(outputs(tokens))[~later] for tokens in (x, (x + later) % task.data.vocabulary))
    if np.abs(before - after).max(initial=0) > 1e-5 * np.abs(before).max(initial=0):
        fixes = [
            "give its attention a causal mask, or pad its convolutions on the left only" if task.is_own else "",
            "let the wiring mix, average or normalise along the last axis only" if task.has_own_wiring else "",
        ]
        raise SkipjaxError(
            "the model's prediction at one position depends on later tokens or on other rows, so it could read the "
            f"answer; {', and '.join(filter(None, fixes))}"
        )


def _predicted(task: Task, x: Any) -> Any:
    try:
        return jax.eval_shape(lambda variables, x: task.outputs(variables, task.data.scale(x)), task.shapes, x)
    except InvalidRngError:
        raise SkipjaxError(
            "the model draws random numbers even when it is scored; give __call__ an argument `train`, and draw them "
            "only if that is true"
        ) from None


def _try_optimizer(task: Task, state: State) -> Any:
    def loss(params: Any) -> jax.Array:
        return optax.tree.norm(params, squared=True)

    offered = {"value": loss(state.params), "grad": state.params, "value_fn": loss}
    optimizer = task.optimizer(state.rates, jnp.int32(0))
    return optimizer.update(state.params, state.optimizer, state.params, **offered), state.variables


def _check(task: Task) -> Profile:
    _check_recipe(task)
    batch, kind = batch_shapes(task), task.data.task
    unfit = f"the model cannot train on examples of shape {batch.x.shape[1:]}"
    fix = f"use one that maps a batch of them to {_NEEDED[kind]}"
    with blaming(unfit, fix):
        outputs = _predicted(task, batch.x)
        expected = (*(batch.y.shape if kind == "language" else batch.y.shape[:1]), task.data.classes)
        if kind != "custom" and outputs.shape != expected:
            raise ValueError(f"it returns shape {outputs.shape} where {expected} is needed")
        _ = task.layers
        if task.is_own:
            refuse_unknown_mode(task)
            refuse_unclear_sowing(task)
    if task.remat and not task.stacking:
        raise SkipjaxError(
            "training.remat needs a stack of like blocks, in mlp, cnn, vit or gpt; remove it, and in code of your own "
            "use flax.linen.remat"
        )
    with blaming(f"the loss {task.recipe.loss} fails", "make it a JAX function of (outputs, targets)"):
        jax.eval_shape(task.objective.scores, outputs, batch.y)
    with blaming(unfit, fix):
        _ = task.trained.roles.frozen
    with blaming(f"the optimiser {task.recipe.optimizer} fails", "check it and training.optimizer_args"):
        jax.eval_shape(functools.partial(_try_optimizer, task), task.state_shapes)
    with blaming(unfit, fix):
        cost = profile(task)
    if kind == "language" and (task.is_own or task.has_own_wiring):
        cost.refuse_if_too_large()
        _refuse_seeing_ahead(task)
    return cost


def profile_of(task: Task) -> Profile:
    """What a run of the task costs. The first call refuses a task that cannot be trained."""
    if task not in _PROFILES:
        _PROFILES[task] = _check(task)
    return _PROFILES[task]


def refuse_untrainable(task: Task) -> None:
    """Raise a `SkipjaxError` if the model, data, loss and optimiser do not fit together."""
    profile_of(task)
