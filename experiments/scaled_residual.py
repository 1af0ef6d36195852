"""The simplest rival of every design: plain residual, with its updates scaled by one fixed number."""

from dataclasses import dataclass

from skipjax.models import Wiring


@dataclass(frozen=True)
class Scaled(Wiring):
    factor: float

    def apply(self, params, blocks, x):
        for block in blocks:
            x = x + self.factor * block(x)
        return x
