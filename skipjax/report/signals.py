"""What a sweep's page says of its runs' signals, and of why some failed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps

from skipjax._common.shown_tables import rows_to_csv
from skipjax._common.wording import counted, some
from skipjax.analysis import Findings, SignalHistory
from skipjax.diagnosis import layer_signals, state_signals
from skipjax.plots import COLOURS, SignalLine, literal, shortened, signal_figure
from skipjax.report.diagnosis import SIGNAL_LEGEND
from skipjax.report.page import Plot, Section

_MOST_LOGS, _MOST_NAMED = 7, 4


def answer(findings: Findings) -> list[str]:
    """A paragraph for each cause."""
    paragraphs = []
    for cause, runs in findings.troubles:
        labels = list(dict.fromkeys(run.cell.label for run in runs))
        where = f". In {labels[0]}, for one" if labels[1:] else ""
        paragraphs.append(
            f"{counted(len(runs), 'run')} of {some(labels, _MOST_NAMED, '; ')} failed{where}: {cause.finding}. "
            f"To cure that, {cause.remedy}."
        )
    return paragraphs


def _line(history: SignalHistory, log: int, **style: Any) -> SignalLine:
    signal = history.signal.at(log)
    signal = signal._replace(dead=np.nan_to_num(signal.dead))
    return SignalLine(state_signals(history.outline, signal), layer_signals(history.outline, signal), style)


def _over_time(history: SignalHistory) -> Iterator[SignalLine]:
    logs = np.unique(np.linspace(0, len(history.epochs) - 1, _MOST_LOGS).round().astype(int))
    for log, colour in zip(logs, colormaps["viridis"](np.linspace(0, 0.9, len(logs))), strict=True):
        yield _line(history, log, color=colour, label=f"epoch {history.epochs[log]:.3g}")


def _at_both_ends(histories: dict[str, SignalHistory]) -> Iterator[SignalLine]:
    is_few = len(histories) <= len(COLOURS)
    for place, (label, history) in enumerate(histories.items()):
        if is_few:
            name = literal(shortened(label))
            yield _line(history, 0, color=COLOURS[place], linestyle="--", marker="")
            yield _line(history, -1, color=COLOURS[place], label=name)
        else:
            thin = {"linewidth": 0.6, "marker": ""}
            yield _line(history, 0, color=COLOURS[1], linestyle="--", label=None if place else "at the start", **thin)
            yield _line(history, -1, color=COLOURS[0], label=None if place else "at the end", **thin)


def section(findings: Findings) -> Section | None:
    histories = findings.signals
    if not histories:
        return None
    if len(histories) == 1:
        lines, caption = _over_time(*histories.values()), "A line for each of some times in training."
    else:
        lines, caption = _at_both_ends(histories), "Dashed: before training. Solid: after it."
    plot = Plot("signal", signal_figure(list(lines)), f"{caption} Each is the median over seeds. Zeros are left out.")
    return Section("The signal, by depth", [SIGNAL_LEGEND, plot])


def data_file(findings: Findings) -> dict[str, str]:
    """Every figure at every log, for an export."""
    rows: list[list[Any]] = [["configuration", "epoch", "figure", "place", "name", "value"]]
    for label, (outline, epochs, signal) in findings.signals.items():
        names = outline.states, outline.states, outline.blocks, outline.layers, outline.layers
        for (figure, values), own in zip(signal._asdict().items(), names, strict=True):
            for (log, place), value in np.ndenumerate(values):
                rows.append([label, float(epochs[log]), figure, place + 1, own[place], float(value)])
    return {"signal.csv": rows_to_csv(rows)} if findings.signals else {}
