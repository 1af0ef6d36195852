"""The pages of `skipjax measure`, `skipjax diff` and `skipjax diagnose`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skipjax import __version__, plots
from skipjax._common.shown_tables import Table, facts
from skipjax._common.wording import some
from skipjax.measures import Diff, PathShares, Summary
from skipjax.report import checkpoint
from skipjax.report.page import Answer, Block, Lead, Plot, Section, next_steps, render

if TYPE_CHECKING:
    from skipjax.diagnosis import Diagnosis

_MOST_IN_THE_TITLE, _MOST_LAYERS_NAMED = 3, 6


def _what_was_run(command: str, models: Sequence[str]) -> Section:
    return Section(
        "What was run", [facts("provenance", {"command": [command], "model": models, "skipjax": [__version__]})]
    )


def _model(source: str, summary: Summary) -> str:
    layers = some((row["name"] for row in summary.layers), _MOST_LAYERS_NAMED)
    return f"{source}, with the layers {layers}"


def _diagnosing(source: str) -> dict[str, str]:
    return {
        "To find dead units, and the blocks that it can spare, run it on examples. Name its class and an npz file of x "
        "and y; a Hugging Face language model needs only a text as --data:": (
            f"skipjax diagnose {shlex.quote(source)} --model MODULE:CLASS --data EXAMPLES.npz"
        )
    }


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
    path: Path,
    summaries: Sequence[tuple[str, Summary]],
    paths: Sequence[PathShares | None],
    warnings: Sequence[str],
    command: str,
) -> None:
    sections = []
    for (source, summary), shares in zip(summaries, paths, strict=True):
        prefix = f"{source}: " if len(summaries) > 1 else ""
        sections += [Section(prefix + heading, blocks) for heading, blocks in _sections(summary, shares).items()]
    sections.append(Section("Measures", [checkpoint.measure_table(summaries)]))
    sections.append(_what_was_run(command, [_model(*one) for one in summaries]))
    source = summaries[0][0]
    comparing = {"To see what training or fine-tuning changed:": f"skipjax diff EARLIER {shlex.quote(source)}"}
    sections.append(next_steps(_diagnosing(source) | comparing))
    found = [checkpoint.finding(*one) for one in summaries]
    size, verdict, limit = found[0]
    unusual = sum(bool(summary.unusual) for _, summary in summaries)
    several = Lead(
        f"{unusual} of {len(found)} checkpoints have unusual layers.", [*(" ".join(one[:2]) for one in found), limit]
    )
    lead = several if found[1:] else Lead(verdict, [f"{size} {limit}"])
    answers = [Answer("Will it generalise?", [checkpoint.NO_VERDICT])]
    title = f"The weights of {some((source for source, _ in summaries), _MOST_IN_THE_TITLE)}"
    path.write_text(render(title, lead, answers, sections, warnings), encoding="utf-8")


def write_diff(path: Path, before: str, after: str, diff: Diff, command: str) -> None:
    figure = Plot("moves", plots.moves(diff), "A bar for each shared layer.", plots.moves(diff, stacked=True))
    sections = [
        Section("Shared layers", [figure, checkpoint.diff_table(diff)]),
        Section("Other layers", checkpoint.unshared(diff) or ["The two have the same layers."]),
        _what_was_run(command, [f"before: {before}", f"after: {after}"]),
        next_steps(
            {"To look for unusual layers:": shlex.join(["skipjax", "measure", after, "--init", before])}
            | _diagnosing(after)
        ),
    ]
    lead = Lead(checkpoint.diff_finding(diff))
    path.write_text(render(f"From {before} to {after}", lead, [], sections, diff.warnings), encoding="utf-8")


def write_diagnosis(path: Path, subject: str, found: "Diagnosis", command: str) -> None:
    from skipjax.report import diagnosis

    caption = "Blue: blocks. Orange: skips. Green: those that can go together."
    cuts: list[Block] = [Plot("cuts", plots.cuts(found), caption), diagnosis.cut_table(found)]
    signal: list[Block] = [Plot("signal", plots.signal(found), "Zeros are left out.")]
    sections = [
        *([Section("Without each part", cuts)] if found.cuts else []),
        Section("The signal, by depth", [*signal, diagnosis.state_table(found), diagnosis.layer_table(found)]),
        _what_was_run(command, [subject]),
        Section("What to do next", [diagnosis.next_step(found)]),
    ]
    lead, answers = Lead(diagnosis.verdict(found)), [Answer(*answer) for answer in diagnosis.answers(found)]
    path.write_text(render(f"A diagnosis of {subject}", lead, answers, sections), encoding="utf-8")
