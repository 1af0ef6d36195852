"""A study's [training] table."""

from typing import Literal

import optax
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from skipjax.regularizers import add_decorrelation
from skipjax.settings import Settings


class Recipe(Settings):
    """How to train. The defaults are the skip paper's: 80 epochs of SGD, then 5 at a small rate."""

    optimizer: Literal["sgd", "adam"] = "sgd"
    rate: PositiveFloat = 0.02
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

    @property
    def _small_rate(self) -> float:
        """The rate of the tail: `tail_rate`, or else a hundredth of `rate`."""
        return self.tail_rate or self.rate / 100

    @property
    def _total_epochs(self) -> int:
        return self.epochs + self.tail_epochs

    def _logs(self, epoch: int) -> bool:
        """Whether to evaluate after this epoch: 0, 1, 2, 4, ... below `log_every`, its multiples, and the tail."""
        early = epoch < self.log_every and epoch.bit_count() <= 1
        return early or epoch % self.log_every == 0 or epoch >= self.epochs

    def _direction(self) -> optax.GradientTransformation:
        """Gradients to the direction of descent, before the rate. Both penalties join the gradient, as in PyTorch."""
        steps = [optax.add_decayed_weights(self.weight_decay)]
        if self.decorrelation:
            every, cross_layer = self.decorrelation_every, self.cross_layer
            steps.append(add_decorrelation(self.decorrelation, every=every, cross_layer=cross_layer))
        steps.append(optax.trace(self.momentum) if self.optimizer == "sgd" else optax.scale_by_adam(b1=self.momentum))
        return optax.chain(*steps)
