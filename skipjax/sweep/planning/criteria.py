"""The score by which a study chooses, and whether more of it is better."""

from typing import NamedTuple

import jax
import numpy as np

from skipjax.errors import SkipjaxError, suggest
from skipjax.store import usual_score
from skipjax.sweep.execution.example_scores import CLASS_SCORES
from skipjax.sweep.planning.study import Study
from skipjax.training import Task, refuse_untrainable

_EXAMPLES_TRIED, _POSITIONS_TRIED = 1024, 4096
_CLEAR_CORRELATION = 0.15


class Criterion(NamedTuple):
    score: str
    prefers_highest: bool

    @property
    def sign(self) -> int:
        """The factor that makes a lower score the better one."""
        return -1 if self.prefers_highest else 1


def _scores_of_guesses(task: Task) -> dict[str, np.ndarray]:
    """Each of the task's scores for random outputs, at some positions of the training examples."""
    data, generator = task.data, np.random.default_rng(0)
    refuse_untrainable(task)
    rows = (
        min(_EXAMPLES_TRIED, _POSITIONS_TRIED // data.train.y[0].size + 1)
        if data.task == "language"
        else _EXAMPLES_TRIED
    )
    x, y = data.train.take(generator.integers(len(data.train.y), size=rows))
    shape = jax.eval_shape(lambda variables, x: task.outputs(variables, data.scale(x)), task.shapes, x).shape
    scores = jax.jit(task.objective.scores)(generator.standard_normal(shape, np.float32), y)
    return {name: np.asarray(values, float).ravel() for name, values in scores.items()}


def _prefers_highest(task: Task, name: str, prefer: str | None) -> bool:
    """For a metric of the user's own. Unless the study says, it is better the way it goes when the loss falls."""
    usual = [
        "loss",
        *filter(None, [task.objective.metric]),
        *(CLASS_SCORES if task.data.task == "classification" else ()),
    ]
    scores = _scores_of_guesses(task) if task.recipe.loss else {}
    if name not in scores:
        own = [score for score in scores if score.isidentifier()]
        raise SkipjaxError(
            f"choose_by is {name!r}, which the study lacks; {suggest(name, dict.fromkeys([*usual, *own]))}"
        )
    if prefer:
        return prefer == "highest"
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(scores[name], scores["loss"])[0, 1]
    if not abs(correlation) > _CLEAR_CORRELATION:
        raise SkipjaxError(f'it is unclear whether more {name} is better; set prefer = "highest" or "lowest"')
    return bool(correlation < 0)


def criterion_of(study: Study, tasks: list[Task]) -> Criterion:
    """Refuses a score that some run would lack."""
    objective = tasks[0].objective
    score = study.choose_by or usual_score(objective.task, objective.metric)
    if score in ("loss", objective.metric) or (score in CLASS_SCORES and objective.task == "classification"):
        if study.prefer not in (None, "highest" if score == "auc" else "lowest"):
            raise SkipjaxError(
                f"the {study.prefer} {score} is the worst; remove `prefer`, which is for your own metric"
            )
        return Criterion(score, score == "auc")
    one_for_each_loss = {id(task.objective.own): task for task in tasks}.values()
    first, *others = {_prefers_highest(task, score, study.prefer) for task in one_for_each_loss}
    if others:
        raise SkipjaxError(f'more {score} is better under only some of the losses; set prefer = "highest" or "lowest"')
    return Criterion(score, first)
