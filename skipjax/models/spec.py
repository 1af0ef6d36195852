"""A study's [model] table."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import flax.linen as nn
from pydantic import Field, PositiveInt, model_validator

from skipjax.errors import SkipjaxError, suggest
from skipjax.models.catalogue import FAMILIES, RESNET18_MASKS
from skipjax.models.custom import accepted_arguments, build_custom
from skipjax.models.parts import Init
from skipjax.models.residual import VIT_HEADS
from skipjax.settings import Settings
from skipjax.topology import Mask, Topology

Graph = Topology | Mask | None


class ModelSpec(Settings):
    """A network by name, or the user's own as "module:Class". A setting left out takes the paper's value."""

    name: str = "mlp"
    width: PositiveInt | None = None
    depth: int | None = Field(None, ge=1, le=1000)
    hidden: list[PositiveInt] | None = Field(None, min_length=1)
    batch_norm: bool | None = None
    init: Init | None = None
    head: Literal["small", "imagenet"] | None = None
    args: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self._is_custom:
            allowed = {"width", "depth", "args"}
        elif self.name in FAMILIES:
            allowed = set(FAMILIES[self.name].defaults)
        else:
            raise SkipjaxError(f"unknown model {self.name!r}; {suggest(self.name, [*FAMILIES, 'module:Class'])}")
        for key in sorted(self._given().keys() - allowed):
            raise SkipjaxError(f"{self.name} has no setting {key!r}; remove it (it takes {', '.join(sorted(allowed))})")
        if self.name == "vit" and self._options()["width"] % VIT_HEADS:
            raise SkipjaxError(f"vit has {VIT_HEADS} heads; use a width that is a multiple of {VIT_HEADS}")
        return self

    @property
    def _is_custom(self) -> bool:
        return ":" in self.name

    def _given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"name"})

    def _options(self) -> dict[str, Any]:
        """Every setting that applies to this network, with the defaults filled in."""
        return self._given() if self._is_custom else FAMILIES[self.name].defaults | self._given()

    def _usual(self) -> Graph:
        if self._is_custom:
            return Topology((), self.depth or 5) if "topology" in accepted_arguments(self.name) else None
        usual = FAMILIES[self.name].usual
        return usual(self._options().get("depth")) if usual else None

    def topologies(self, names: str | Sequence[str] | None = None) -> list[Graph]:
        """Read topology names, "named" or "all". With none given: no skips, or for a residual network all of them."""
        usual = self._usual()
        if names is None:
            return [usual]
        names = [names] if isinstance(names, str) else names
        return list(dict.fromkeys(graph for name in names for graph in self._expand(name, usual)))

    def _expand(self, name: str, usual: Graph) -> Sequence[Graph]:
        if usual is None:
            if name != "none":
                raise SkipjaxError(f"{self.name} has no skips to choose, so {name!r} cannot apply; remove `topologies`")
            return [None]
        if name == "all":
            return Topology.all(usual.depth) if isinstance(usual, Topology) else Mask.all(usual.groups)
        if name == "named":
            if self.name == "resnet18":
                return [Mask(mask) for mask in RESNET18_MASKS]
            if usual == Topology():
                return Topology.named()
            raise SkipjaxError(f"the paper names no topologies for this {self.name}; list the ones you want")
        if isinstance(usual, Topology):
            return [Topology.parse(name, usual.depth)]
        if Mask(name).groups != usual.groups:
            raise SkipjaxError(f"the mask {name!r} does not fit {self.name}; give one shaped like {usual.name!r}")
        return [Mask(name)]

    def build(self, classes: int, topology: Graph | str = None) -> nn.Module:
        """The Flax module, with `topology` as a static field."""
        graph, *others = self.topologies(None if topology is None else str(topology))
        if others:
            raise SkipjaxError(f"{topology!r} names several topologies; build one at a time")
        options = self._options()
        if graph is not None:
            options = {key: value for key, value in options.items() if key != "depth"} | {"topology": graph}
        if self._is_custom:
            return build_custom(self.name, classes, options.pop("args", {}) | options)
        return FAMILIES[self.name].build(classes=classes, initializer=options.pop("init"), **options)
