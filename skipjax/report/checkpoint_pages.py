"""The pages of `skipjax measure` and `skipjax diff`."""

from collections.abc import Sequence
from pathlib import Path

from skipjax._common.wording import some
from skipjax.measures import Diff, PathShares, Summary
from skipjax.plots import weights
from skipjax.report import checkpoint
from skipjax.report.page import Answer, Block, Plot, Section, render
from skipjax.report.tables import Table

_MOST_IN_THE_TITLE = 3


def _paths(paths: PathShares) -> list[Block]:
    return [Plot("paths", weights.path_figure(paths), "Each row sums to 1."), checkpoint.path_table(paths)]


def _sections(summary: Summary, paths: PathShares | None, prefix: str) -> list[Section]:
    unusual = Table("unusual", ["layer", "what stands out"], [list(finding) for finding in summary.unusual])
    between = "R: the diagonal is within a layer, and the rest between layers. Blank pairs cannot be compared."
    bars, narrow_bars = (weights.layers_figure(summary, stacked=stacked) for stacked in (False, True))
    R, narrow_R = (weights.summary_correlation_figure(summary, stacked=stacked) for stacked in (False, True))
    sections: dict[str, list[Block]] = {
        "Unusual layers": [unusual] if summary.unusual else [],
        "Layers": [Plot("layers", bars, "A bar for each layer.", narrow_bars), checkpoint.layer_table(summary)],
        "Correlation": [Plot("R", R, between, narrow_R)],
        "Paths": _paths(paths) if paths else [],
        "How it was read": [*checkpoint.remarks(summary), checkpoint.skipped_table(summary)],
    }
    return [Section(prefix + title, blocks) for title, blocks in sections.items() if blocks]


def write_summaries(
    path: Path, summaries: Sequence[tuple[str, Summary]], paths: Sequence[PathShares | None], warnings: Sequence[str]
) -> None:
    sections = []
    for (source, summary), shares in zip(summaries, paths, strict=True):
        sections += _sections(summary, shares, f"{source}: " * (len(summaries) > 1))
    sections.append(Section("Measures", [checkpoint.measure_table(summaries)]))
    answers = [
        Answer("What stands out?", [checkpoint.finding(source, summary) for source, summary in summaries]),
        Answer("Will it generalise?", [checkpoint.NO_VERDICT]),
    ]
    title = f"The weights of {some((source for source, _ in summaries), _MOST_IN_THE_TITLE)}"
    path.write_text(render(title, answers, sections, warnings), encoding="utf-8")


def write_diff(path: Path, before: str, after: str, diff: Diff) -> None:
    figure = Plot(
        "moves", weights.moves_figure(diff), "A bar for each shared layer.", weights.moves_figure(diff, stacked=True)
    )
    sections = [Section("Shared layers", [figure, checkpoint.diff_table(diff)])]
    sections.append(Section("Other layers", checkpoint.unshared(diff) or ["The two have the same layers."]))
    answers = [Answer("What changed?", [checkpoint.diff_finding(diff)])]
    path.write_text(render(f"From {before} to {after}", answers, sections, diff.warnings), encoding="utf-8")
