"""A network's code and settings: all that is needed to build it with any topology."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn

from skipjax._common.defaults import FIRST, departures
from skipjax._common.live import Live
from skipjax._common.user_code import Loaded, Loader
from skipjax.errors import SkipjaxError
from skipjax.models.catalogue import Family, Inputs
from skipjax.models.custom import own_block
from skipjax.models.naming import LabelledGraph, read_entry
from skipjax.models.scaling import CompleteP
from skipjax.models.stack import Graph
from skipjax.models.wirings.designs import ResidualDesign
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Mask, Topology

_BASE_KEYS = ("base_width", "base_depth")
_OF_GRAPHS_ONLY = ("merge", "gates")


@dataclass(frozen=True)
class Architecture:
    """`options` holds every setting that applies to the network, with the defaults filled in.

    `load` reads a wiring of the user's. `block` is the user's code, if that setting is given.
    """

    name: str
    family: Family
    options: dict[str, Any]
    load: Loader
    block: Loaded | None = None

    @property
    def is_own(self) -> bool:
        """Whether any of it is the user's code."""
        return self.family.source is not None or self.block is not None

    @property
    def departures(self) -> dict[str, Any]:
        """The options that differ from the first edition's defaults."""
        return departures(self.options, {"merge": "sum"} | FIRST["networks"].get(self.name, {}))

    def identity(self, graph: Graph | None) -> dict[str, Any]:
        """All that decides what the network computes with this graph. Runs are named after it."""
        unused = _OF_GRAPHS_ONLY if isinstance(graph, ResidualDesign) else ()
        code = {"revision": self.family.revision, "source": self.block.digest if self.block else self.family.source}
        code["design"] = graph.version if isinstance(graph, ResidualDesign) else None
        settings = {key: value for key, value in self.departures.items() if key not in unused}
        if self.block:
            settings["block"] = str(self.options["block"])
        return {"name": self.name, **settings} | {key: value for key, value in code.items() if value}

    def merge(self, graph: Graph | None) -> Merge | None:
        """How this graph's skips are merged, or None if the network leaves no choice."""
        has_choice = self.family.designs and isinstance(graph, Topology) and graph.depth > 2
        return self.options.get("merge", "sum") if has_choice else None

    def _usual(self) -> LabelledGraph:
        graph = self.family.usual(self.options.get("depth")) if self.family.usual else None
        if self.block and self.family.span > 1:
            # The user's block stands for a whole layer.
            graph = Topology.parse("residual", self.options["depth"] + 2)
        if self.family.span > 1 and not isinstance(graph, Mask):
            return LabelledGraph("residual", graph)
        return LabelledGraph("none" if graph is None else graph.name, graph)

    def topologies(self, names: str | Sequence[str | Live] | None) -> list[LabelledGraph]:
        """The graphs that these names stand for, or with no names the usual one. A repeat keeps its first label."""
        usual = self._usual()
        if names is None:
            return [usual]
        assert not isinstance(usual.graph, ResidualDesign)
        by_graph: dict[Graph | None, LabelledGraph] = {}
        by_label: dict[str, LabelledGraph] = {}
        entries = [names] if isinstance(names, str) else names
        span = 1 if self.block else self.family.span
        for entry in entries:
            for found in read_entry(entry, self.name, self.family, usual.graph, span, self.load):
                if by_label.setdefault(found.label, found) != found:
                    raise SkipjaxError(f"two topologies are labelled {found.label!r}; rename one")
                by_graph.setdefault(found.graph, found)
        return list(by_graph.values())

    def stored_topology(self, name: str | None, version: int | str | None) -> LabelledGraph:
        """The topology of a stored network, whose identity has this `version` under "design"."""
        (label, graph), *others = self.topologies(name)
        if others:
            raise SkipjaxError(f"{name!r} names several topologies, and a stored network has one; get a good copy")
        return LabelledGraph(label, graph.as_stored(version) if isinstance(graph, ResidualDesign) else graph)

    def shapes(self, graph: Graph | None) -> Hashable:
        """Graphs for which this is equal have the same parameters, so one program can gate them all."""
        if self.family.shapes and isinstance(graph, Topology) and self.options.get("gates") != "learnt":
            return "shared", self.family.shapes(graph)
        return graph

    def refuse_inputs(self, inputs: Inputs, is_language: bool) -> None:
        """Refuse data that a built-in network cannot read."""
        if is_language:
            held = "text"
        elif inputs.vocabulary:
            held = "tokens"
        else:
            held = "images" if len(inputs.shape or ()) == 3 else "numbers"
        if self.family.reads not in (None, held) and (self.family.reads, held) != ("numbers", "images"):
            fix = {"text": "gpt", "tokens": "a model of your own", "numbers": "mlp", "images": "mlp, cnn or vit"}[held]
            raise SkipjaxError(f"{self.name} reads {self.family.reads}, but the data holds {held}; use {fix}")

    @property
    def scaling(self) -> CompleteP | None:
        """A base size that is left out is the network's own."""
        base_width, base_depth = self.options.get("base_width"), self.options.get("base_depth")
        if not base_width and not base_depth:
            return None
        width, depth = self.options["width"], self.options["depth"]
        # The depth of mlp and cnn counts their first and last layers too.
        outer = 2 if self.family.span == 1 else 0
        deeper = max(1, depth - outer) / (base_depth - outer) if base_depth else 1.0
        return CompleteP(width / (base_width or width), deeper)

    def build(self, classes: int, graph: Graph | None, inputs: Inputs) -> nn.Module:
        options = {key: value for key, value in self.options.items() if key not in _BASE_KEYS}
        if self.scaling:
            options["scaling"] = self.scaling
        if graph is not None:
            options = {key: value for key, value in options.items() if key != "depth"} | {"topology": graph}
        if self.family.source is not None:
            return self.family.build(classes, inputs, **options)
        options["initializer"] = options.pop("init")
        if "block" in options:
            name = str(options["block"])
            args = options.pop("args")
            options["block"] = self.block and own_block(name, self.block, options["width"], args)
            options["learnt_gates"] = options.pop("gates") == "learnt"
        return self.family.build(classes=classes, **options)
