"""A study's [model] table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import flax.linen as nn
from pydantic import Field, PositiveInt, PrivateAttr, ValidationInfo, field_validator, model_validator

from skipjax._common import user_code
from skipjax._common.defaults import LATEST_EDITION, defaults_of
from skipjax._common.live import Code, Live, is_own, kept_whole, loaded
from skipjax._common.settings import Settings
from skipjax.errors import SkipjaxError, suggest
from skipjax.models.architecture import Architecture
from skipjax.models.catalogue import FAMILIES, Inputs
from skipjax.models.custom import own_family
from skipjax.models.parts import Init
from skipjax.models.stack import Graph
from skipjax.models.transformer import Style
from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Topology

_OF_OWN_MODELS: dict[str, Any] = {"width": None, "depth": None, "args": None, "merge": None}


class ModelSpec(Settings):
    """A network by name, or the user's own as "module:Class". A setting left out takes the network's default.

    From Python, `name` and `block` may be a module or its class. `docs/reference/models.md` explains every setting.
    """

    name: Code = "mlp"
    width: PositiveInt | None = None
    depth: int | None = Field(None, ge=1, le=1000)
    hidden: list[PositiveInt] | None = Field(None, min_length=1)
    batch_norm: bool | None = None
    init: Init | None = None
    head: Literal["small", "imagenet"] | None = None
    args: dict[str, Any] | None = None
    heads: PositiveInt | None = None
    dropout: float | None = Field(None, ge=0, lt=1)
    merge: Merge | None = None
    gates: Literal["fixed", "learnt"] | None = None
    block: Code | None = None
    style: Style | None = None
    base_width: PositiveInt | None = None
    base_depth: PositiveInt | None = None
    _folder: Path | None = PrivateAttr(None)

    _keep_whole = field_validator("name", "block", mode="before")(kept_whole)

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        name = str(self.name)
        given = _given(self)
        if is_own(self.name) or self.block:
            self._folder = info.context or self._folder
        if name in ("mlp", "cnn") and self.base_depth and self.base_depth < 3:
            raise SkipjaxError(f"at base_depth {self.base_depth}, {name} has no block; give 3 or more")
        if not is_own(self.name) and name not in FAMILIES:
            raise SkipjaxError(f"unknown model {name!r}; {suggest(name, [*FAMILIES, 'module:Class'])}")
        defaults = _OF_OWN_MODELS if is_own(self.name) else FAMILIES[name].defaults
        if unknown := given.keys() - defaults.keys():
            takes = ", ".join(sorted(defaults))
            raise SkipjaxError(f"{name} has no setting {min(unknown)!r}; remove it (it takes {takes})")
        if self.block is not None and not is_own(self.block):
            raise SkipjaxError(f"the block {self.block!r} names no code; write module:Class")
        if self.args and not is_own(self.name) and not self.block:
            raise SkipjaxError(f"{name} has no setting 'args' unless it has a block of your own; remove it")
        if self.block and (unused := given.keys() & {"heads", "dropout"}):
            raise SkipjaxError(
                f"{min(unused)} belongs to the built-in block; give your own block's settings under args"
            )
        if "heads" in defaults and not self.block:
            heads = self.heads or defaults["heads"]
            # Rotary positions turn features in pairs.
            step = 2 * heads if name == "gpt" else heads
            if (self.width or defaults["width"]) % step:
                raise SkipjaxError(f"{name} has {heads} heads; use a width that is a multiple of {step}")
        return self

    def _architecture(self) -> Architecture:
        return architecture_of(self, user_code.loader(self._folder) if self._folder else user_code.imported)

    def topologies(self, names: str | Sequence[str] | None = None) -> list[Graph | None]:
        """Read the entries of a study's `topologies`.

        Args:
            names: as in a study. By default: no skips, or for a residual network all of them.

        Returns:
            A graph or design for each. A network that takes no topology gives None.
        """
        return [found.graph for found in self._architecture().topologies(names)]

    def build(
        self,
        classes: int,
        topology: Graph | Wiring | str | None = None,
        *,
        input_shape: tuple[int, ...] | None = None,
        vocabulary: int | None = None,
    ) -> nn.Module:
        """Make the network.

        Args:
            classes: the number of outputs: classes, regression targets, or tokens in the vocabulary.
            topology: one graph, its name or a wiring. By default, the network's usual one.
            input_shape: one example's shape, if your own module needs it.
            vocabulary: the number of input tokens, likewise.

        Returns:
            A linen module, with `topology` as a static field.

        Examples:
            >>> import jax
            >>> model = ModelSpec(name="mlp", width=8).build(classes=3, topology="residual")
            >>> outputs, variables = model.init_with_output(jax.random.key(0), jax.numpy.ones((2, 5)))
            >>> outputs.shape
            (2, 3)
        """
        architecture = self._architecture()
        entry = Live(topology) if isinstance(topology, Wiring) else str(topology)
        found, *others = architecture.topologies(None if topology is None else [entry])
        if others:
            raise SkipjaxError(f"{topology!r} names several topologies; build one at a time")
        if isinstance(topology, Topology) and isinstance(found.graph, Topology) and found.graph.depth != topology.depth:
            raise SkipjaxError(
                f"the topology has depth {topology.depth} and the network {found.graph.depth}; give both the same "
                "`depth`"
            )
        return architecture.build(classes, found.graph, Inputs(input_shape, vocabulary))


def _given(spec: ModelSpec) -> dict[str, Any]:
    return {key: value for key, value in spec if value is not None and key != "name"}


def architecture_of(spec: ModelSpec, load: user_code.Loader, edition: int = LATEST_EDITION) -> Architecture:
    """The network that the table describes under an edition's defaults, with a user's code read by `load`."""
    name = str(spec.name)
    family = own_family(name, loaded(spec.name, load), spec.args or {}) if is_own(spec.name) else FAMILIES[name]
    if spec.merge and not family.designs:
        raise SkipjaxError(f"{name} adds its skips itself; remove model.merge, or let it take the argument `wiring`")
    options = defaults_of(edition)["networks"].get(name, {}) | _given(spec)
    return Architecture(name, family, options, load, loaded(spec.block, load) if spec.block else None)
