"""The sentences and tables of `skipjax diagnose`."""

from collections.abc import Mapping

import numpy as np

from skipjax._common.shown_tables import Table
from skipjax._common.wording import counted, interval, number, some
from skipjax.diagnosis import Cut, Diagnosis, Outline, Signal, Spare

SIGNAL_LEGEND = (
    "A state is the values that pass from one block or layer to the next, and its size is their root mean square. "
    "Its spread is the part that differs between examples, which is all that the network can use. An update is what "
    "a block adds. A dead unit fires on none of the examples. Sizes that rise or fall steadily with depth make a "
    "network hard to train."
)
CUT_LEGEND = (
    "A block is the layers that a skip goes round. To cut a part is to put zeros in its place, with no training "
    "afterwards. Brackets hold 95% intervals. A cut can lower the loss of a network that is too sure of itself."
)
_MOST_NAMED = 12
_QUARTERS = np.linspace(0, 1, 5)


def _rise(found: Cut | Spare) -> str:
    return "no finite loss" if np.isinf(found.loss_rise) else interval(found.loss_rise, found.low, found.high, "+.3g")


def _points(found: Cut | Spare) -> str:
    return "" if found.error_rise is None else f"{100 * found.error_rise:+.1f}"


def _health(found: Diagnosis) -> list[str]:
    seeds = f", as a mean of {found.seeds} seeds" if found.seeds > 1 else ""
    said = f"Its loss is {number(found.loss, '.4g')} on {counted(found.examples, 'example')}{seeds}."
    if found.cause:
        said += f" It has not learnt: {found.cause.finding}. To cure that, {found.cause.remedy}."
    elif found.states:
        said += f" Its states go from the size {found.states[0].size:.2g} to {found.states[-1].size:.2g}."
    if watched := [layer for layer in found.layers if layer.watched]:
        worst = max(watched, key=lambda layer: layer.dead / layer.watched)
        most = (
            f"Dead units are commonest in {worst.name}: {worst.dead} of {worst.watched} never fire on these examples."
        )
        said += f" {most}" if worst.dead else " No unit is dead."
    return [said]


def _needs(found: Diagnosis) -> list[str]:
    said = []
    for kind in ("block", "skip"):
        if cuts := sorted((cut for cut in found.cuts if cut.kind == kind), key=lambda cut: cut.loss_rise):
            most = f"Of {counted(len(cuts), kind)}, it needs {cuts[-1].name} most: without that, the loss changes by"
            least = f" It needs {cuts[0].name} least: {_rise(cuts[0])}." if cuts[1:] else ""
            said.append(f"{most} {_rise(cuts[-1])}.{least}")
    return said or ["There is no skip in it, and so no part that could be cut."]


def _has_held(spare: Spare) -> bool:
    """Whether the cuts stayed within the tolerance on the examples that did not choose them."""
    return spare.loss_rise <= spare.tolerance


def _spare(spare: Spare) -> str:
    allowed = f"a rise in loss of {spare.tolerance:.2g}"
    if not spare.cuts:
        return f"Nothing: no part can be cut within {allowed}. A larger --tolerance allows more."
    names = some((f"{cut.kind} {cut.name}" for cut in spare.cuts), _MOST_NAMED, "; ")
    if spare.high <= spare.tolerance:
        verdict = "which is within that"
    else:
        verdict = "which may be more than that" if _has_held(spare) else "so the choice did not hold"
    errors = "" if spare.error_rise is None else f" The error changes by {_points(spare)} points."
    return (
        f"{counted(len(spare.cuts), 'part')} can go within {allowed}: {names}. On examples that did not choose, the "
        f"loss then changes by {_rise(spare)}, {verdict}.{errors} It saves {spare.parameters:,} "
        f"parameters ({spare.parameter_share:.0%}) and {spare.operation_share:.0%} of the arithmetic."
    )


def answers(found: Diagnosis) -> list[tuple[str, list[str]]]:
    said = {
        "Is it sound?": _health(found),
        "Which parts does it need?": [] if found.cause else _needs(found),
        "What can it spare?": [_spare(found.spare)] if found.spare else [],
    }
    return [(question, paragraphs) for question, paragraphs in said.items() if paragraphs]


def verdict(found: Diagnosis) -> str:
    if found.cause:
        return f"It has not learnt: {found.cause.finding}."
    if not found.spare:
        return "It has learnt."
    spare = len(found.spare.cuts)
    if spare and not _has_held(found.spare):
        return "It has learnt. The parts that it seemed able to spare cost too much on other examples."
    return f"It has learnt, and can spare {spare or 'none'} of its {counted(len(found.cuts), 'part')}."


def next_step(found: Diagnosis) -> str:
    if found.cause:
        return f"Train it again, but first {found.cause.remedy}."
    if not found.spare:
        return "It needs no cure."
    if found.spare.cuts and not _has_held(found.spare):
        return "Keep all its parts, or run this again with more examples to choose the spare ones by."
    if found.spare.cuts:
        return "Remove the spare parts, and score the smaller network on your own held-out data before you rely on it."
    return "It needs no cure. To trade some loss for a smaller network, run this again with a larger --tolerance."


def cut_table(found: Diagnosis) -> Table:
    spared = found.spare.cuts if found.spare and _has_held(found.spare) else ()
    rows = [[cut.name, cut.kind, _rise(cut), _points(cut), "yes" if cut in spared else ""] for cut in found.cuts]
    return Table("cuts", ["part", "kind", "rise in loss", "in error (points)", "spare"], rows, CUT_LEGEND)


def state_table(found: Diagnosis) -> Table:
    rows = [
        [state.after, number(state.size), number(state.spread), ", ".join(map(number, state.updates.values()))]
        for state in found.states
    ]
    return Table("states", ["the state after", "size", "spread", "next update"], rows, SIGNAL_LEGEND)


def layer_table(found: Diagnosis) -> Table:
    rows = [
        [
            layer.name,
            number(layer.gradient),
            *(str(count) if layer.watched else "" for count in (layer.dead, layer.watched)),
        ]
        for layer in found.layers
    ]
    return Table("layers", ["layer", "gradient", "dead units", "of"], rows)


def start_table(signals: Mapping[str, tuple[Outline, Signal]]) -> Table:
    """A row for each network, by its label."""

    def along(values: np.ndarray, shares: np.ndarray) -> str:
        places = dict.fromkeys(np.round(shares * (len(values) - 1)).astype(int)) if len(values) else ()
        return " ".join(number(values[place], ".2g") for place in places)

    ends = np.array([0, 1])
    rows = [
        [
            label,
            along(signal.sizes, _QUARTERS),
            along(signal.spreads, ends),
            along(signal.gradients, ends),
            f"{signal.dead.sum() / sum(outline.watched):.0%}" if any(outline.watched) else "",
        ]
        for label, (outline, signal) in signals.items()
    ]
    header = ["at the start", "states' sizes, by depth", "spread, first and last", "gradient, likewise", "dead"]
    return Table("start", header, rows, SIGNAL_LEGEND)
