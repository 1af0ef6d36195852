"""The pages of `skipjax measure`, `skipjax diff` and `skipjax diagnose`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skipjax import plots
from skipjax._common.shown_tables import Table
from skipjax._common.wording import some
from skipjax.measures import Diff, PathShares, Summary
from skipjax.report import checkpoint
from skipjax.report.page import Answer, Block, Plot, Section, render

if TYPE_CHECKING:
    from skipjax.diagnosis import Diagnosis

_MOST_IN_THE_TITLE = 3


def _sections(summary: Summary, paths: PathShares | None) -> dict[str, list[Block]]:
    """The blocks under each heading."""
    sections: dict[str, list[Block]] = {}
    if summary.unusual:
        sections["Unusual layers"] = [Table("unusual", ["layer", "what stands out"], list(map(list, summary.unusual)))]
    bars = Plot("layers", plots.layers(summary), "A bar for each layer.", plots.layers(summary, stacked=True))
    sections["Layers"] = [bars, checkpoint.layer_table(summary)]
    caption = "R: the diagonal is within a layer, and the rest between layers. Blank pairs cannot be compared."
    sections["Correlation"] = [Plot("R", plots.correlation(summary), caption, plots.correlation(summary, stacked=True))]
    if paths:
        sections["Paths"] = [Plot("paths", plots.paths(paths), "Each row sums to 1."), checkpoint.path_table(paths)]
    sections["How it was read"] = [*checkpoint.remarks(summary), checkpoint.skipped_table(summary)]
    return sections


def write_summaries(
    path: Path, summaries: Sequence[tuple[str, Summary]], paths: Sequence[PathShares | None], warnings: Sequence[str]
) -> None:
    sections = []
    for (source, summary), shares in zip(summaries, paths, strict=True):
        prefix = f"{source}: " if len(summaries) > 1 else ""
        sections += [Section(prefix + heading, blocks) for heading, blocks in _sections(summary, shares).items()]
    sections.append(Section("Measures", [checkpoint.measure_table(summaries)]))
    answers = [
        Answer("What stands out?", [checkpoint.finding(source, summary) for source, summary in summaries]),
        Answer("Will it generalise?", [checkpoint.NO_VERDICT]),
    ]
    title = f"The weights of {some((source for source, _ in summaries), _MOST_IN_THE_TITLE)}"
    path.write_text(render(title, answers, sections, warnings), encoding="utf-8")


def write_diff(path: Path, before: str, after: str, diff: Diff) -> None:
    figure = Plot("moves", plots.moves(diff), "A bar for each shared layer.", plots.moves(diff, stacked=True))
    sections = [
        Section("Shared layers", [figure, checkpoint.diff_table(diff)]),
        Section("Other layers", checkpoint.unshared(diff) or ["The two have the same layers."]),
    ]
    answers = [Answer("What changed?", [checkpoint.diff_finding(diff)])]
    path.write_text(render(f"From {before} to {after}", answers, sections, diff.warnings), encoding="utf-8")


def write_diagnosis(path: Path, subject: str, found: "Diagnosis") -> None:
    from skipjax.report import diagnosis

    caption = "Blue: blocks. Orange: skips. Green: those that can go together."
    cuts: list[Block] = [Plot("cuts", plots.cuts(found), caption), diagnosis.cut_table(found)]
    signal: list[Block] = [Plot("signal", plots.signal(found), "Zeros are left out.")]
    sections = [
        *([Section("Without each part", cuts)] if found.cuts else []),
        Section("The signal, by depth", [*signal, diagnosis.state_table(found), diagnosis.layer_table(found)]),
    ]
    answers = [Answer(*answer) for answer in diagnosis.answers(found)]
    path.write_text(render(f"A diagnosis of {subject}", answers, sections), encoding="utf-8")
