"""The published designs by name, as a study lists them among its topologies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.attention_residual import AttentionResidual
from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.denseformer import DenseFormer
from skipjax.models.wirings.hyper import HyperConnections
from skipjax.models.wirings.manifold import ManifoldHyperConnections
from skipjax.models.wirings.scaled import LayerScale, ReZero
from skipjax.models.wirings.unet import UNetSkips
from skipjax.models.wirings.value_residual import ValueResidual

_LARGEST_OPTION = 64


class _DesignMaker(NamedTuple):
    """`make` takes the number of blocks in a layer, then the value after the colon, which is of type `option`."""

    make: Callable[..., Wiring]
    option: type | None = None


DESIGNS = {
    "rezero": _DesignMaker(ReZero),
    "layerscale": _DesignMaker(lambda span, start=None: LayerScale(start, span), float),
    "unet-skips": _DesignMaker(UNetSkips),
    "denseformer": _DesignMaker(DenseFormer),
    "value-residual": _DesignMaker(lambda _: ValueResidual()),
    "hyper-connections": _DesignMaker(lambda _, *streams: HyperConnections(*streams), int),
    "mhc": _DesignMaker(lambda _, *streams: ManifoldHyperConnections(*streams), int),
    "attention-residual": _DesignMaker(lambda _, *group: AttentionResidual(*group), int),
}


@dataclass(frozen=True)
class PublishedDesign:
    """A published wiring in the place of a topology of this `depth`. Two spellings of one wiring are equal."""

    wiring: Wiring
    depth: int

    @property
    def name(self) -> str:
        """Its name, with the option if that is not the default."""
        span = getattr(self.wiring, "span", 1)
        name, usual = next(
            (name, usual) for name, entry in DESIGNS.items() if type(usual := entry.make(span)) is type(self.wiring)
        )
        changed = [f":{value:g}" for key, value in vars(self.wiring).items() if value != getattr(usual, key)]
        return name + "".join(changed)

    def __str__(self) -> str:
        return self.name


def _option(text: str, kind: type | None) -> Any:
    try:
        value = kind(text) if kind else math.nan
    except ValueError:
        value = math.nan
    return value if 0 <= value <= _LARGEST_OPTION else None


def design_named(text: str, depth: int, span: int) -> PublishedDesign | None:
    """The design that a name such as "mhc" or "mhc:2" stands for, or None if it names none."""
    name, colon, given = (part.strip() for part in text.partition(":"))
    if name not in DESIGNS:
        return None
    options = [_option(given, DESIGNS[name].option)] if colon else []
    if None in options:
        fix = f"give a number up to {_LARGEST_OPTION} after the colon" if DESIGNS[name].option else f"write {name}"
        raise SkipjaxError(f"cannot read the topology {text!r}; {fix}")
    return PublishedDesign(DESIGNS[name].make(span, *options), depth)
