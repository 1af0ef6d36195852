"""The entries of a study's `topologies`, read as the graphs that they stand for."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from skipjax._common.live import Live
from skipjax._common.user_code import Loader
from skipjax.errors import SkipjaxError
from skipjax.models.catalogue import RESNET18_MASKS, Family
from skipjax.models.stack import Graph
from skipjax.models.wirings.designs import DESIGNS, ResidualDesign, design_named
from skipjax.models.wirings.own import design_given, design_in_code
from skipjax.topology import MANY_RANDOM, Mask, Topology

MAX_RANDOM = 10_000
_TRIES_PER_GRAPH = 30
_CODE = re.compile(r"[\w.]+:[^\W\d]\w*\s*(\(|$)")


class LabelledGraph(NamedTuple):
    """A graph, and what results call it. A network that has no skips to choose has the graph None."""

    label: str
    graph: Graph | None


def _random_graphs(entry: str, found: re.Match[str], depth: int) -> Iterator[LabelledGraph]:
    """Different graphs, each labelled with the name that gives it alone."""
    count = int(found[1])
    seen: set[Topology] = set()
    if not 1 <= count <= MAX_RANDOM:
        raise SkipjaxError(f"{entry!r} asks for {count:,} graphs; ask for 1 to {MAX_RANDOM:,}")
    repeats = 0
    for number in itertools.count(1):
        name = f"{entry[: found.start()]}random-{number}{found[2]}{entry[found.end() :]}"
        graph = Topology.parse(name, depth)
        repeats = repeats + 1 if graph in seen else 0
        if not repeats:
            seen.add(graph)
            yield LabelledGraph(name, graph)
        if len(seen) == count:
            return
        if repeats > _TRIES_PER_GRAPH * len(seen):
            raise SkipjaxError(f"{entry!r} finds only {len(seen)} different graphs at this depth; ask for fewer")


def _everything(entry: str, model: str, usual: Topology) -> tuple[Graph, ...]:
    if entry == "all":
        return Mask.all(usual.groups) if isinstance(usual, Mask) else Topology.all(usual.depth)
    if model == "resnet18":
        return tuple(map(Mask, RESNET18_MASKS))
    if not isinstance(usual, Mask) and usual.depth == Topology().depth:
        return Topology.named()
    raise SkipjaxError(f"the paper names no topologies for this {model}; list the ones you want")


def _design(entry: str | Live, depth: int, span: int, load: Loader) -> ResidualDesign | None:
    if isinstance(entry, Live):
        return design_given(entry.value, depth, span)
    if entry.startswith("<"):
        raise SkipjaxError(f"{entry} was an object from Python; here a wiring needs a name, as in mine:Gate")
    is_code = _CODE.match(entry) and entry.partition(":")[0] not in (*DESIGNS, "residual", "random")
    return design_in_code(entry, depth, span, load) if is_code else design_named(entry, depth, span)


def _graphs(entry: str, model: str, family: Family, usual: Topology) -> list[LabelledGraph]:
    depth = usual.depth
    if entry in ("all", "named"):
        return [LabelledGraph(graph.name, graph) for graph in _everything(entry, model, usual)]
    if isinstance(usual, Mask) and (not family.designs or re.fullmatch(r"[01-]+", entry)):
        if Mask(entry).groups != usual.groups:
            raise SkipjaxError(f"the mask {entry!r} does not fit {model}; give one shaped like {usual.name!r}")
        return [LabelledGraph(entry, Mask(entry))]
    if found := MANY_RANDOM.search(entry):
        return list(_random_graphs(entry, found, depth))
    try:
        graph = Topology.parse(entry, depth)
    except SkipjaxError as error:
        designs = f", a design ({', '.join(DESIGNS)}), or your own as module:Class"
        also = designs if family.designs and "a family" in str(error) else ""
        raise SkipjaxError(f"{error}{also}") from None
    spelt_out = entry == "none" or not re.search("[a-z+]", entry)
    return [LabelledGraph(graph.name if spelt_out else "".join(entry.split()), graph)]


def _label_and_name(entry: str | Live) -> tuple[str, str | Live]:
    if isinstance(entry, Live):
        return entry.label, entry
    # A wiring's arguments may hold "=" too.
    code = _CODE.search(entry)
    label, equals, _ = entry[: code.start() if code else None].rpartition("=")
    return label.strip(), entry[len(label + equals) :].strip()


def read_entry(
    entry: str | Live, model: str, family: Family, usual: Topology | None, span: int, load: Loader
) -> list[LabelledGraph]:
    """The graphs of one entry, which may open with the user's label and "="."""
    label, name = _label_and_name(entry)
    if usual is None:
        if name != "none":
            raise SkipjaxError(f"{model} has no skips to choose, so {entry!r} cannot apply; remove `topologies`")
        graphs = [LabelledGraph("none", None)]
    elif design := _design(name, usual.depth, span, load):
        if not family.designs:
            fix = "take mlp, cnn, vit or gpt" if family.source is None else f"let {model} take the argument `wiring`"
            raise SkipjaxError(f"{name} is a wiring and no graph or mask; to use it, {fix}")
        if usual.depth < 3:
            raise SkipjaxError(f"at depth {usual.depth} there is no block for {name} to wire; raise model.depth")
        graphs = [LabelledGraph(design.name.strip("<>"), design)]
    else:
        graphs = _graphs(str(name), model, family, usual)
    if not label:
        return graphs
    return [LabelledGraph(label if len(graphs) == 1 else f"{label} {k}", one.graph) for k, one in enumerate(graphs, 1)]
