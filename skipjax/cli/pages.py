"""The figures and pages of `skipjax measure` and `skipjax diff`."""

from collections.abc import Sequence
from pathlib import Path

from skipjax import plots
from skipjax.measures import Diff, PathShares, Summary
from skipjax.report import checkpoint
from skipjax.report.page import Plot, Section, render
from skipjax.report.tables import Table


def _sections(summary: Summary, paths: PathShares | None, prefix: str) -> list[Section]:
    unusual = Table("unusual", ["layer", "what stands out"], [list(finding) for finding in summary.unusual])
    between = "The diagonal is within a layer, and the rest between layers. Blank pairs cannot be compared."
    sections: dict[str, list[str | Table | Plot]] = {
        "Unusual layers": [unusual if summary.unusual else "No layer stands out."],
        "Layers": [Plot("layers", plots.layers(summary), "A bar for each layer."), checkpoint.layer_table(summary)],
        "Correlation": [Plot("R", plots.correlation(summary), between)],
        "Paths": [Plot("paths", plots.paths(paths), "Each row sums to 1."), checkpoint.path_table(paths)]
        if paths
        else [],
        "How it was read": [*checkpoint.remarks(summary), checkpoint.skipped_table(summary)],
    }
    return [Section(prefix + title, blocks) for title, blocks in sections.items() if blocks]


def write_summaries(
    path: Path, summaries: Sequence[tuple[str, Summary]], paths: Sequence[PathShares | None], warnings: Sequence[str]
) -> None:
    sections, findings = [Section("Measures", [checkpoint.measure_table(summaries)])], []
    for (source, summary), shares in zip(summaries, paths, strict=True):
        sections += _sections(summary, shares, f"{source}: " * (len(summaries) > 1))
        count = len({name for name, _ in summary.unusual})
        findings.append(
            f"{source} has {summary.inventory.parameters:,} parameters and {len(summary.layers)} layers. "
            f"Unusual layers: {count or 'none'}."
        )
    path.write_text(render("The weights", " ".join(findings), sections, warnings), encoding="utf-8")


def write_diff(path: Path, title: str, diff: Diff) -> None:
    figure = Plot("moves", plots.moves(diff), "A bar for each shared layer.")
    sections = [Section("Shared layers", [figure, checkpoint.diff_table(diff)])]
    sections.append(Section("Other layers", checkpoint.unshared(diff) or ["The two have the same layers."]))
    path.write_text(render(title, checkpoint.diff_finding(diff), sections, diff.warnings), encoding="utf-8")
