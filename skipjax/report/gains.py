"""Each topology's gain over the baseline, in sentences and tables, and how it fares as the network grows."""

import math
from collections.abc import Sequence

from skipjax._common.shown_tables import Table
from skipjax._common.wording import counted, number, some, with_interval
from skipjax.analysis import Findings, Gain, SizeSeries
from skipjax.report.gain_figures import curves_figure, size_figure
from skipjax.report.page import Block, Plot, Section
from skipjax.report.scores import ON_A_SAMPLE, format_of, spoken, under
from skipjax.stats import Estimate

# What fits on a page of a paper, and can be told apart in a figure.
_MOST_TOPOLOGIES, _MOST_SIZES, _MOST_SERIES = 24, 4, 6
_NO_VALUE = "n/a"
_GAIN_BY_SIZE = "Each topology's gain over the baseline, with 95% intervals."
_COURSES = {
    "grows": "the gain grows",
    "holds": "the gain holds",
    "shrinks": "the gain shrinks",
    "cannot be told": "whether the gain grows, holds or shrinks cannot be told",
}


def _times(speedup: Estimate) -> str:
    if math.isnan(speedup.value):
        return _NO_VALUE
    high = f"{speedup.high:.2f}" if speedup.high < 100 else f"{speedup.high:.3g}"
    return f"{speedup.value:.2f}" + (f" [{speedup.low:.2f}, {high}]" if math.isfinite(speedup.low) else "")


def _plus_minus(gain: Estimate, score: str) -> str:
    reach = (gain.high - gain.low) / 2
    return number(gain.value, f"+{format_of(score)}") + (f" ± {reach:{format_of(score)}}" if reach > 0 else "")


def named_comparison(gain: Gain, score: str) -> str:
    found, baseline = gain.on_test, gain.baseline.entry.topology
    outcome = "is better than" if found.low > 0 else "is worse than" if found.high < 0 else "cannot be told from"
    said = under(gain.setting, f"{gain.topology} {outcome} {baseline}, with a gain in {spoken(f'test_{score}')} of ")
    said += f"{with_interval(found, f'+{format_of(score)}')}."
    if math.isnan(gain.speedup.value):
        return said
    in_time = "" if math.isnan(gain.time_speedup.value) else f", or {_times(gain.time_speedup)} times the time"
    return f"{said} To match it, {baseline} needs {_times(gain.speedup)} times the compute{in_time}."


def _passes(gains: Sequence[Gain]) -> str:
    lengths = [length for gain in gains if (length := gain.cell.entry.length) and gain.cell.entry.vocabulary]
    most = max((length.steps / length.steps_per_epoch for length in lengths), default=0)
    return f"The longest runs see the text {most:.3g} times, so a gain may lie in less overfitting." if most > 1 else ""


def finding(series: SizeSeries) -> str:
    sizes, courses = list(series.compared), dict[str, list[str]]()
    for topology, trend in series.trends.items():
        courses.setdefault(trend.course, []).append(topology)
    every = [gain for gains in series.compared.values() for gain in gains]
    baseline, span = every[0].baseline.entry.topology, f"{series.axis} {sizes[0]:,g} to {sizes[-1]:,g}"
    said = [f"{_COURSES[course]} for {some(names, _MOST_TOPOLOGIES)}" for course, names in courses.items()]
    ahead = [gain.topology for gain in series.compared[sizes[-1]] if gain.on_test.low > 0]
    sentences = [
        f"From {span}, against {baseline}: {'; '.join(said)}." if said else "",
        f"Clearly ahead of it at {series.axis} {sizes[-1]:,g}: {some(ahead, _MOST_TOPOLOGIES) or 'nothing'}.",
        _passes(every),
    ]
    if any(math.isnan(gain.speedup.value) for gain in every):
        sentences.append(
            f"A gain is given in compute only where three or more sizes of {baseline} span its loss; for more, train "
            f"{baseline} at more sizes."
        )
    return under(series.setting, " ".join(filter(None, sentences)))


def _shown(columns: dict[str, list[Gain]]) -> list[str]:
    """The topologies with the most gain in the last column, and any that was named in advance."""
    latest = {gain.topology: gain for gains in columns.values() for gain in gains if not gain.is_baseline}
    ranked = sorted(latest.values(), key=lambda gain: -gain.on_test.value)
    return [gain.topology for rank, gain in enumerate(ranked) if rank < _MOST_TOPOLOGIES or gain.cell.entry.is_compared]


def _paper_table(columns: dict[str, list[Gain]], series: SizeSeries | None, score: str, name: str) -> Table:
    """The speed-ups are those of the largest size that has any."""
    found = {(column, gain.topology): gain for column, gains in columns.items() for gain in gains}
    priced = [column for (column, _), gain in found.items() if not gain.is_baseline and gain.speedup.value > 0][-1:]
    header = ["topology", *columns, *(["the gain"] if series else [])]
    header += [f"{kind} at {column}" for column in priced for kind in ("compute", "time")]
    rows = []
    for topology in _shown(columns):
        gains = [found.get((column, topology)) for column in columns]
        rows.append([topology, *(_plus_minus(gain.on_test, score) if gain else "" for gain in gains)])
        if series:
            rows[-1].append(series.trends[topology].course if topology in series.trends else "")
        for gain in (found.get((column, topology)) for column in priced):
            rows[-1] += [_times(gain.speedup), _times(gain.time_speedup)] if gain else ["", ""]
    first = next(iter(found.values()))
    baseline, named = first.baseline.entry.topology, {g.topology for g in found.values() if g.cell.entry.is_compared}
    caption = (
        f"Gain in {spoken(f'test_{score}')} over {baseline}, on {counted(first.on_test.n, 'seed')}. Above 0 is better. "
        "The 95% intervals count the luck of seeds and examples, and allow for picking among the topologies"
        + (f", except that of {some(named)}, which was named in advance." if named else ".")
        + (f" Compute and time: how many times as much {baseline} needs to match it." if priced else "")
    )
    return Table(name, header, rows, caption, is_for_paper=True)


def _speedups(series: SizeSeries, score: str, name: str) -> Table:
    rows = [
        [gain.topology, f"{size:,g}", _plus_minus(gain.on_test, score), _times(gain.speedup), _times(gain.time_speedup)]
        for size, gains in series.compared.items()
        for gain in gains
    ]
    caption = (
        "The speed-up in compute, and in time on the machine that ran the study. Its interval leaves out the error of "
        f"the timing. {_NO_VALUE}: the baseline's own runs do not span that loss, or follow no power law."
    )
    return Table(name, ["topology", series.axis, "gain", "compute", "time"], rows, caption)


def _trends(series: SizeSeries, score: str, name: str) -> Table:
    rows = [
        [
            topology,
            one.course,
            _plus_minus(one.change, score),
            f"{one.next_size:,.4g}",
            _plus_minus(one.predicted, score),
        ]
        for topology, one in series.trends.items()
    ]
    caption = (
        "From a straight line through the gains against the logarithm of the size. A prediction's interval holds only "
        "if the gains stay on that line. Where they level off, the last gain is the better guess."
    )
    return Table(name, ["topology", "the gain", "change", f"next {series.axis}", "predicted gain"], rows, caption)


def _for_a_paper(columns: dict[str, list[Gain]], series: SizeSeries | None, score: str, suffix: str) -> list[Block]:
    columns = dict(list(columns.items())[-_MOST_SIZES:])
    shown, blocks = _shown(columns), list[Block]()
    # The first series' figure opens the page.
    if series and suffix:
        blocks.append(Plot(f"paper-gain{suffix}", size_figure(series, shown, score), _GAIN_BY_SIZE))
    blocks.append(_paper_table(columns, series, score, f"paper-table{suffix}"))
    if figure := curves_figure(columns, shown):
        caption = "Test loss in training, and how far it lies below the baseline's. Bands are 95% intervals over seeds."
        is_sampled = any(gain.cell.entry.is_scored_on_samples for gains in columns.values() for gain in gains)
        blocks.append(Plot(f"paper-curves{suffix}", figure, f"{caption} {ON_A_SAMPLE}" if is_sampled else caption))
    return blocks


def _series_blocks(series: SizeSeries, score: str, suffix: str) -> list[Block]:
    columns = {f"{series.axis} {size:,g}": series.gains[size] for size in series.compared}
    tables: list[Block] = [_speedups(series, score, f"speedups{suffix}")]
    tables += [_trends(series, score, f"trends{suffix}")] if series.trends else []
    return [
        *([f"With {series.setting}."] if series.setting else []),
        *_for_a_paper(columns, series, score, suffix),
        Section("Speed-ups and predictions", tables, folded=True),
    ]


def answers(findings: Findings) -> list[str]:
    """A comparison that was named in advance, from the largest size down, and then how the gains fare with size."""
    named = [gain for gain in findings.gains if gain.cell.entry.is_compared and not gain.is_baseline]
    compared = [named_comparison(gain, findings.manifest.score) for gain in reversed(named[-_MOST_SERIES:])]
    return [*compared, *map(finding, findings.series[:_MOST_SERIES])]


def first_plot(findings: Findings) -> Plot:
    series = findings.series[0]
    shown = _shown({str(size): series.gains[size] for size in series.compared})
    return Plot("paper-gain", size_figure(series, shown, findings.manifest.score), _GAIN_BY_SIZE)


def section(findings: Findings) -> Section | None:
    """For a study of sizes, or of a comparison that was named in advance. Any other has its gains in gains.csv."""
    score, blocks = findings.manifest.score, list[Block]()
    for count, series in enumerate(findings.series[:_MOST_SERIES], 1):
        blocks += _series_blocks(series, score, f"-{count}" if count > 1 else "")
    if not blocks and any(gain.cell.entry.is_compared for gain in findings.gains):
        columns: dict[str, list[Gain]] = {}
        for gain in findings.gains:
            columns.setdefault(gain.setting or "gain", []).append(gain)
        blocks = _for_a_paper(columns, None, score, "")
    return Section("The gain over the baseline", blocks) if blocks else None
