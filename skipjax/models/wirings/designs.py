"""The published designs by name, as a study lists them among its topologies."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from skipjax.errors import SkipjaxError
from skipjax.models.wirings.attention_residual import AttentionResidual
from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.denseformer import DenseFormer
from skipjax.models.wirings.hyper import HyperConnections
from skipjax.models.wirings.manifold import ManifoldHyperConnections
from skipjax.models.wirings.mudd import MUDD
from skipjax.models.wirings.normed import DeepNorm, LayerNormScaling, SandwichNorm
from skipjax.models.wirings.scaled import LayerScale, ReZero
from skipjax.models.wirings.unet import UNetSkips
from skipjax.models.wirings.value_residual import ValueResidual

_LARGEST_OPTION = 64


class _DesignMaker(NamedTuple):
    """`make` takes the number of blocks in a layer, then the value after the colon, which is of type `option`.

    A design that was corrected after a release has `first`: the fields with which it computes what that release did.
    """

    make: Callable[..., Any]
    option: type | None = None
    first: dict[str, Any] | None = None


DESIGNS = {
    "rezero": _DesignMaker(ReZero, first={"keeps_norms": True}),
    "layerscale": _DesignMaker(lambda span, start=None: LayerScale(start, span), float),
    "layernorm-scaling": _DesignMaker(LayerNormScaling),
    "sandwich-norm": _DesignMaker(lambda _: SandwichNorm()),
    "deepnorm": _DesignMaker(DeepNorm),
    "unet-skips": _DesignMaker(UNetSkips),
    "denseformer": _DesignMaker(DenseFormer, first={}),
    "mudd": _DesignMaker(MUDD),
    "value-residual": _DesignMaker(lambda _: ValueResidual()),
    "hyper-connections": _DesignMaker(lambda _, streams=4: HyperConnections(streams, True), int, {"averaged": False}),
    "mhc": _DesignMaker(lambda _, streams=4: ManifoldHyperConnections(streams, True), int, {"averaged": False}),
    "attention-residual": _DesignMaker(lambda _, *group: AttentionResidual(*group), int, {}),
}


@dataclass(frozen=True)
class ResidualDesign:
    """A wiring in the place of a topology of this `depth`. Two spellings of one wiring have one `name`.

    `version` is all else that decides its runs: the digest of the user's code, or 1 for a corrected design.
    `instance` tells apart the objects that are given from Python.
    """

    name: str
    depth: int
    wiring: Wiring = field(compare=False)
    version: int | str | None = None
    instance: int | None = None

    def as_stored(self, version: int | str | None) -> Self:
        """The design that a stored network has. One from before a correction has no version."""
        if version is not None or not isinstance(self.version, int):
            return self
        wiring: Any = self.wiring
        first = DESIGNS[self.name.partition(":")[0]].first or {}
        return dataclasses.replace(self, wiring=dataclasses.replace(wiring, **first), version=None)

    def __str__(self) -> str:
        return self.name


def _option(text: str, kind: type | None) -> Any:
    try:
        value = kind(text) if kind else math.nan
    except ValueError:
        value = math.nan
    return value if 0 <= value <= _LARGEST_OPTION else None


def design_named(text: str, depth: int, span: int) -> ResidualDesign | None:
    """The design that a name such as "mhc" or "mhc:2" stands for, or None if it names none."""
    name, colon, given = (part.strip() for part in text.partition(":"))
    if name not in DESIGNS:
        return None
    maker = DESIGNS[name]
    options = [_option(given, maker.option)] if colon else []
    if None in options:
        fix = f"give a number up to {_LARGEST_OPTION} after the colon" if maker.option else f"write {name}"
        raise SkipjaxError(f"cannot read the topology {text!r}; {fix}")
    wiring = maker.make(span, *options)
    # Only a transformer's blocks, which come in pairs, have norms for ReZero to replace.
    is_corrected = maker.first is not None and (name != "rezero" or span > 1)
    spelt = name if wiring == maker.make(span) else f"{name}:{options[0]:g}"
    return ResidualDesign(spelt, depth, wiring, 1 if is_corrected else None)
