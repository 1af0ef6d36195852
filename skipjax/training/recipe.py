"""A study's [training] table."""

import re
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from skipjax._common.live import Code, is_own, kept_whole
from skipjax._common.settings import Settings
from skipjax.errors import SkipjaxError, suggest

OPTIMIZERS = ("sgd", "adam", "adamw", "muon")
LENGTH_KEYS = ("steps", "tokens_per_parameter", "operations")
MAX_STEPS = 2**31 - 1
_USUAL_RATE, _USUAL_RATE_OF_SGD = 0.003, 0.02


class Recipe(Settings):
    """How to train. By itself, it defaults to the skip paper's: 80 epochs of SGD, then 5 at a small rate.

    In a sweep's `Study`, what is left out is AdamW with a warm-up and a cosine, at a tuned rate.
    `docs/reference/training.md` explains every setting. From Python, `optimizer` may be an optax transformation
    or a function that returns one, and `loss` may be a function.
    """

    optimizer: Code = "sgd"
    rate: PositiveFloat | None = 0.02
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 1e-4
    batch_size: PositiveInt = 128
    epochs: int = Field(80, ge=1, le=1_000_000)
    tail_epochs: NonNegativeInt = Field(5, le=1_000_000)
    tail_rate: PositiveFloat | None = None
    decorrelation: NonNegativeFloat = 0.0
    decorrelation_every: PositiveInt = 1
    cross_layer: bool = False
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    log_every: PositiveInt = 10
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    warmup_steps: int | str = 0
    beta2: float = Field(0.999, ge=0, lt=1)
    clip_norm: PositiveFloat | None = None
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    optimizer_args: dict[str, Any] | None = None
    loss: Code | None = None
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    remat: bool = False
    tokens_per_parameter: PositiveFloat | None = None
    operations: PositiveFloat | None = None

    _keep_whole = field_validator("optimizer", "loss", mode="before")(kept_whole)

    @field_validator("warmup_steps", mode="before")
    @classmethod
    def _count_or_share(cls, value: Any) -> Any:
        is_share = isinstance(value, str) and re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%", value)
        if not is_share and not (type(value) is int and 0 <= value <= MAX_STEPS):
            raise SkipjaxError(f'{value!r} is no length; give a number of steps, or a share below 100% such as "5%"')
        return value

    @property
    def peak_rate(self) -> float:
        """The rate. Where that is None and was not tuned, it is a usual one for the optimiser."""
        return self.rate or (_USUAL_RATE_OF_SGD if self.optimizer in ("sgd", "optax:sgd") else _USUAL_RATE)

    @property
    def length_key(self) -> str | None:
        """The key that gives the whole length of training, unless that is in epochs."""
        return next((key for key in LENGTH_KEYS if getattr(self, key)), None)

    def lasting(self, steps: int) -> Self:
        """The same recipe, with so many steps as its length.

        Args:
            steps: what `tokens_per_parameter` or `operations` come to for one network.

        Returns:
            A recipe that has `steps` in their place.
        """
        return self.model_copy(update=dict.fromkeys(LENGTH_KEYS) | {"steps": steps})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not is_own(self.optimizer) and self.optimizer not in OPTIMIZERS:
            fix = suggest(str(self.optimizer), [*OPTIMIZERS, "module:function"])
            raise SkipjaxError(f"unknown optimizer {self.optimizer!r}; {fix}")
        if self.optimizer_args and not is_own(self.optimizer):
            raise SkipjaxError(
                f'optimizer_args is for a factory; remove it, or write optimizer = "optax:{self.optimizer}"'
            )
        if self.loss is not None and not is_own(self.loss):
            raise SkipjaxError(f"the loss {self.loss!r} names no function; write module:function, or set data.task")
        if self.loss and self.label_smoothing:
            raise SkipjaxError("label_smoothing belongs to the built-in loss; remove it, and smooth inside your own")
        others = {"epochs", "tail_epochs", "log_every", *LENGTH_KEYS} - {self.length_key}
        for key in sorted(others & self.model_fields_set if self.length_key else ()):
            if getattr(self, key):
                raise SkipjaxError(
                    f"`{self.length_key}` is the whole length of training, so {key} cannot apply; remove one"
                )
        return self
