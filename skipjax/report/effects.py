"""Each skip's effect, drawn on the graph."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from skipjax._common.shown_tables import Table
from skipjax._common.wording import with_interval
from skipjax.analysis import Effects, Skip
from skipjax.plots import COLOURS
from skipjax.report.figures import grid, in_its_units
from skipjax.report.page import Block, Plot, Section
from skipjax.report.scores import format_of, spoken, under
from skipjax.stats import Estimate


def _differs(estimate: Estimate, centre: float = 0) -> bool:
    return estimate.low > centre or estimate.high < centre


def _arcs(axes: Axes, states: int, estimates: dict[Skip, Estimate], centre: float, label: str, score: str) -> None:
    known = {skip: estimate for skip, estimate in estimates.items() if math.isfinite(estimate.value)}
    reach = max((abs(estimate.value - centre) for estimate in known.values()), default=0) or 1
    colours, turn = ScalarMappable(CenteredNorm(centre, reach), colormaps["coolwarm"]), np.linspace(0, np.pi, 40)
    for (source, target), estimate in sorted(known.items(), key=lambda entry: abs(entry[1].value - centre)):
        radius, width = (target - source) / 2, 3 if _differs(estimate, centre) else 0.9
        x, y = source + radius * (1 - np.cos(turn)), radius * np.sin(turn)
        axes.plot(x, y, color=colours.to_rgba(np.array(estimate.value)), linewidth=width)
    axes.plot(range(1, states + 1), np.zeros(states), "o-", color="0.2", markersize=4, linewidth=0.8)
    axes.set(xlabel="the values between layers, from the input", yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.spines[:].set_visible(False)
    in_its_units(axes.figure.colorbar(colours, ax=axes, label=label, shrink=0.85).ax.yaxis, score)


def _graph_figure(effects: Effects) -> Figure:
    layers = [
        (effects.skips, 0, f"change in {spoken(effects.metric)}", effects.metric),
        (effects.gates, 1, "learnt gate", "gate"),
    ]
    layers = [layer for layer in layers if layer[0]]
    figure = Figure(figsize=(6.8, 3 * len(layers)), layout="constrained")
    for row, layer in enumerate(layers, 1):
        _arcs(figure.add_subplot(len(layers), 1, row), effects.states, *layer)
    return figure


def _kinds_figure(effects: Effects, columns: int) -> Figure:
    figure, panels = grid(len(effects.kinds), columns, 3.3, 2.6)
    # Before anything is drawn, or the first panel's range would stand for all.
    for axes in panels[1:]:
        axes.sharey(panels[0])
    for axes, (kind, estimates) in zip(panels, effects.kinds.items(), strict=True):
        for value, estimate in estimates.items():
            helps = (estimate.value > 0) == effects.prefers_highest
            colour = COLOURS[0 if helps else 1] if _differs(estimate) else COLOURS[7]
            axes.plot([value] * 3, [estimate.low, estimate.value, estimate.high], "o-", markevery=[1], color=colour)
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.set_xlabel(f"the skip's {kind}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        in_its_units(axes.yaxis, effects.metric)
    figure.supylabel(f"change in {spoken(effects.metric)}", fontsize=10)
    return figure


def _table(effects: Effects, name: str) -> Table:
    def effect(estimate: Estimate | None) -> str:
        return "" if estimate is None else estimate.note or with_interval(estimate, f"+{format_of(effects.metric)}")

    rows = [[f"{kind} {at}", effect(one), ""] for kind, found in effects.kinds.items() for at, one in found.items()]
    for skip in sorted({*effects.skips, *effects.gates}):
        gate = with_interval(effects.gates[skip], ".2f") if skip in effects.gates else ""
        rows.append([f"{skip[0]}>{skip[1]}", effect(effects.skips.get(skip)), gate])
    columns = 3 if effects.gates else 2
    header = ["one more skip", f"change in {spoken(effects.metric)}", "learnt gate"]
    return Table(name, header[:columns], [row[:columns] for row in rows])


def _finding(effects: Effects) -> str:
    if not effects.skips:
        return "Each gate started at 1."
    tested = {skip: estimate for skip, estimate in effects.skips.items() if not estimate.note}
    lowering, raising = (sum(sign * e.value > 0 and _differs(e) for e in tested.values()) for sign in (-1, 1))
    return (
        f"Over {effects.graphs} graphs, {len(tested)} skips vary enough to judge: {lowering} clearly lower the "
        f"{spoken(effects.metric)} and {raising} clearly raise it. The 95% intervals of one kind hold all at once. "
        "Unless the graphs were drawn at random, a skip may be credited with what its usual companions do."
    )


def section(found: list[Effects]) -> Section:
    blocks: list[Block] = []
    for count, effects in enumerate(found, 1):
        name = "effects" if count == 1 else f"effects-{count}"
        blocks.append(under(effects.setting, _finding(effects)))
        blocks.append(
            Plot(name, _graph_figure(effects), "Each arc is a skip. Blue ones lower the value, thick ones clearly.")
        )
        if effects.kinds:
            wide, narrow = (_kinds_figure(effects, columns) for columns in (3, 1))
            blocks.append(Plot(f"{name}-by-kind", wide, "Adding one skip. Blue helps, and orange harms.", narrow))
        blocks.append(Section("The numbers", [_table(effects, name)], folded=True))
    return Section("Each skip's effect", blocks)
