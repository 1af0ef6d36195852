"""All that turns raw inputs into a network's, and its outputs into answers. It needs no training data."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import pydantic

from skipjax.data.columns import Column
from skipjax.data.dataset import Dataset, objective_of
from skipjax.data.notation import Notation
from skipjax.errors import SkipjaxError
from skipjax.objectives import TASKS, Regression

InputKind = Literal["table", "features", "images", "tokens", "text"]


@dataclass(frozen=True)
class Encoding:
    """A network sees (x - offset - mean) / std for each feature or channel, and tokens as they are.

    Attributes:
        task: "classification", "regression", "language" or "custom".
        input_shape: one input's shape, as the network takes it.
        mean: of each feature or channel, over the training examples.
        std: likewise.
        names: what each output stands for: a class, a token or a regression target.
        vocabulary: the number of different input tokens, or 0 if the inputs are no tokens.
        offset: what is first taken from each feature so that float32 can hold it, if any needs that.
        columns: what was made of each column of a table.
        target_mean: a regression's prediction is target_mean + target_std x the network's output.
        target_std: see `target_mean`.
        notation: how the training inputs were written.
    """

    task: str
    input_shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    names: tuple[str, ...]
    vocabulary: int = 0
    offset: tuple[float, ...] | None = None
    columns: tuple[Column, ...] = ()
    target_mean: tuple[float, ...] | None = None
    target_std: tuple[float, ...] | None = None
    notation: Notation = field(default_factory=Notation)

    @classmethod
    def of(cls, data: Dataset) -> Self:
        objective = objective_of(data)
        return cls(
            task=data.task,
            input_shape=data.train.x.shape[1:],
            mean=tuple(data.mean.tolist()),
            std=tuple(data.std.tolist()),
            names=data.class_names if len(data.class_names) == data.classes else tuple(map(str, range(data.classes))),
            vocabulary=data.vocabulary,
            offset=None if data.offset is None else tuple(data.offset.tolist()),
            columns=data.columns,
            target_mean=objective.mean if isinstance(objective, Regression) else None,
            target_std=objective.std if isinstance(objective, Regression) else None,
            notation=data.notation,
        )

    @property
    def kind(self) -> InputKind:
        if self.vocabulary:
            return "text" if self.task == "language" else "tokens"
        return "table" if self.columns else "images" if len(self.input_shape) == 3 else "features"

    @property
    def has_classes(self) -> bool:
        return TASKS[self.task].has_logits

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind} | asdict(self)

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        try:
            return pydantic.TypeAdapter(cls).validate_python(stored)
        except pydantic.ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise SkipjaxError(f"the stored encoding of the inputs is damaged at {where!r}; get a good copy") from None
