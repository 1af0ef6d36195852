"""A length that is given as tokens for each parameter, or as operations, turned into steps."""

import dataclasses
from collections.abc import Callable

from skipjax.errors import SkipjaxError
from skipjax.training.checks import refuse_untrainable
from skipjax.training.operations import TRAINING_FACTOR, operations_of
from skipjax.training.recipe import MAX_STEPS
from skipjax.training.steps import Task


def _lasting(task: Task, steps: int) -> Task:
    return dataclasses.replace(task, recipe=task.recipe.lasting(steps))


def in_steps(task: Task, counted: Callable[[], Task] | None = None) -> Task:
    """The task with its length in `steps`. The parameters are those of the `counted` task, if one is given."""
    recipe, data = task.recipe, task.data
    if not recipe.tokens_per_parameter and not recipe.operations:
        return task
    if recipe.tokens_per_parameter and not data.vocabulary:
        raise SkipjaxError("the data holds no tokens; in place of tokens_per_parameter, give operations or steps")
    if task.is_own:
        # This says what is wrong with a model that cannot even be counted.
        refuse_untrainable(_lasting(task, MAX_STEPS))
    if recipe.tokens_per_parameter:
        parameters = (counted() if counted else task).parameter_count
        key, steps = "tokens_per_parameter", recipe.tokens_per_parameter * parameters / task.tokens_per_step
    else:
        key, steps = "operations", (recipe.operations or 0) / (TRAINING_FACTOR * operations_of(task) * task.batch_size)
    if not 1 <= round(steps) <= MAX_STEPS:
        raise SkipjaxError(f"training.{key} makes {steps:.3g} steps; change it to make 1 to {MAX_STEPS:,}")
    return _lasting(task, round(steps))
