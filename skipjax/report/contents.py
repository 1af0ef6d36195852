"""What a sweep's report says, in order."""

from functools import cached_property
from pathlib import Path

import numpy as np

from skipjax import measures
from skipjax.analysis.cells import CellRuns
from skipjax.analysis.choice import MOST_COSTED
from skipjax.analysis.findings import Findings
from skipjax.analysis.ranking import FEWEST_CELLS, Ranking
from skipjax.errors import SkipjaxError
from skipjax.layers.inventory import read_layers
from skipjax.report import calibration, choice, descent, effects, explorer, figures, posterior, scores
from skipjax.report.export import export, to_csv
from skipjax.report.page import COLOURS, Plot, Section, render, with_interval
from skipjax.report.ranking import claims_sections, ranking_finding, ranking_table, recovery_section, trust_section
from skipjax.report.tables import Table
from skipjax.report.weights import filter_figure
from skipjax.store.files import is_read_only, write_bytes
from skipjax.store.results import Run

_MOST_NAMED, _MOST_VERDICTS = 12, 6


def _named(runs: list[Run]) -> str:
    names = [f"{run.cell.label} seed {run.result.seed}" for run in runs[:_MOST_NAMED]]
    return "; ".join(names) + f"; and {len(runs) - _MOST_NAMED} more" * (len(runs) > _MOST_NAMED)


class Report:
    """A study's findings, as sentences, tables and figures."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._study, self._manifest = findings, findings.study, findings.manifest
        self._trained = findings.trained
        self._labels = {cell.entry.id: cell.label for cell in findings.trained}
        self._scores = ["loss", *filter(None, [findings.manifest.metric])]
        self._chosen = [verdict for verdict in findings.verdicts if verdict.chosen]

    @property
    def verdicts(self) -> list[str]:
        """Which topology to use, under each of the first few settings. Or why none is chosen."""
        shown = self._chosen[:_MOST_VERDICTS] or self._findings.verdicts[:1]
        said = [choice.finding(verdict, self._manifest.search) for verdict in shown]
        return said + [f"The report has all {len(self._chosen)} settings."] * (len(self._chosen) > _MOST_VERDICTS)

    @property
    def to_paste(self) -> list[str]:
        return choice.to_paste(self._chosen[0]) if self._manifest.search and self._chosen else []

    @property
    def standings(self) -> list[Table]:
        """For a terminal, the leading topologies under each of the first few settings."""
        costs = self._study.store.costs()
        return [choice.table(verdict, costs, most=MOST_COSTED) for verdict in self._chosen[:_MOST_VERDICTS]]

    @property
    def finding(self) -> str:
        penalty = self._findings.descent
        split = self._findings.calibration
        said = [penalty and descent.finding(penalty), self._gap_finding(), split and calibration.finding(split)]
        return " ".join(sentence for sentence in said if sentence)

    @property
    def brief(self) -> list[Table]:
        """The tables for a terminal."""
        ranking = self._findings.ranking
        ranked = [ranking_table(ranking, "ranking", brief=True)] if ranking and ranking.measures else []
        return ranked if self._chosen else [*scores.brief_scores(self._findings), *ranked]

    def _gap_finding(self) -> str:
        if not self._trained:
            return "No run has finished without diverging, so there is nothing to rank."
        name, spec, values = scores.headline(self._findings)
        if ranking := self._findings.ranking:
            return f"{ranking_finding(ranking)} The {name} runs from {min(values):{spec}} to {max(values):{spec}}."
        facts = [
            f"{cell.label} has {name} {value:{spec}} and loss gap {with_interval(cell.metric('gap'), '.3f')}"
            for cell, value in zip(self._trained, values, strict=True)
        ]
        return f"{'; '.join(facts)}. Ranking measures takes at least {FEWEST_CELLS} configurations."

    @cached_property
    def warnings(self) -> list[str]:
        cautions, finished = self._findings.cautions, len(self._study.runs)
        diverged, guessing, shrinkages = cautions.diverged, cautions.guessing, cautions.shrinkages
        undefined = ", ".join(f"{name} ({count})" for name, count in cautions.undefined.items())
        found = [
            cautions.outdated
            and f"Corrected since they were stored: {', '.join(cautions.outdated)}. Sweep again to retake them.",
            finished < cautions.planned
            and f"Only {finished} of {cautions.planned} runs are finished; run the sweep again for the rest.",
            *(f"Run {name} is damaged ({why}) and is left out." for name, why in self._study.damaged.items()),
            diverged and f"{len(diverged)} of {finished} runs diverged and are left out: {_named(diverged)}.",
            guessing and f"{len(guessing)} runs stayed at chance, so their small gaps mean little: {_named(guessing)}.",
            shrinkages
            and f"In {len(shrinkages)} runs R is no correlation matrix, so gwc_term, cross_term and pbgc use it "
            f"shrunk, by a factor as low as {min(shrinkages):.3f}.",
            undefined and f"Undefined in some runs: {undefined}.",
        ]
        return [warning for warning in found if warning and isinstance(warning, str)]

    def _ranking_sections(self, ranking: Ranking) -> list[Section]:
        text = (
            "A measure predicts the gap when it rises with it: tau is 1 if it puts every pair in the right order, 0 if "
            "it is no better than a coin, and -1 if it has them all backwards. Measures are grouped by the most "
            "that they see; none sees a held-out label. Yardsticks stand beside them: counting the skips; minus the "
            "training loss; the gap on the validation examples, if there are any; and predicting the gap in half of "
            "the seeds from the other half, which shows how much of the order is more than seed noise."
        )
        blocks: list[str | Table | Plot] = [text, ranking_table(ranking, "ranking")]
        if not ranking.measures:
            return [Section("Ranking", blocks)]
        blocks.insert(1, Plot("ranking", figures.ranking_figure(ranking), "Kendall's tau with its 95% interval."))
        blocks += [
            ranking_table(other, f"ranking-{other.gap.replace('_', '-')}") for other in self._findings.other_rankings
        ]
        for number, (setup, within) in enumerate(self._findings.rankings_within.items(), 1):
            blocks += [f"Within {setup}:", ranking_table(within, f"ranking-within-{number}")]
        trust = self._findings.trust
        return [Section("Ranking", blocks), *([trust_section(trust)] if trust else [])]

    def _measure_sections(self, ranking: Ranking) -> list[Section]:
        claims = self._findings.claims
        scaled = "Means over seeds, each scaled to run from 0 to 1. A perfect measure would rise with the black line."
        scattered = "Blue: means over seeds, with their tau in brackets. Grey: single runs."
        plots = [
            Plot("normalised", figures.normalised_figure(ranking.means, self._labels), scaled),
            Plot("measures", figures.scatter_figure(ranking), scattered),
        ]
        return [Section("Measures against the gap", plots), *(claims_sections(claims) if claims else [])]

    def _training_section(self) -> Section:
        plots = [
            Plot(
                "curves",
                figures.curves_figure(self._trained, self._scores),
                "Means over seeds, a line for each configuration.",
            )
        ]
        if len(self._trained) <= len(COLOURS):
            caption = "Correlation within each layer, from the first (dark) to the last (light)."
            plots.append(Plot("layers", figures.layers_figure(self._trained), caption))
        return Section("Training", plots)

    def _filter_maps(self, cell: CellRuns) -> dict[str, np.ndarray]:
        windows = cell.runs[0].measured.windows
        if windows == {}:
            return {}
        weights = self._study.weights(cell.runs[0].name)
        layers = read_layers(weights, measures.Layout(include=[*windows], axes=windows) if windows else None).layers
        return {
            layer.name: np.asarray(measures.filter_correlations(layer.kernel(weights)))
            for layer in layers
            if layer.taps > 1
        }

    def _filter_section(self) -> Section:
        maps = {cell.label: found for cell in self._trained[: len(COLOURS)] if (found := self._filter_maps(cell))}
        caption = "Each filter's mean |cos| with the other filters on the same input channel, in the first seed."
        return Section(
            "Filters", [Plot("filters", filter_figure(maps), caption) if maps else "There are no convolutions."]
        )

    def _provenance(self) -> Section:
        manifest = self._manifest
        segments = [segment for run in self._study.runs for segment in run.result.execution]
        described = {
            "command": [manifest.command],
            "data": [cell.data for cell in manifest.cells],
            "targets": [cell.class_counts for cell in manifest.cells if cell.class_counts],
            "seeds": [", ".join(map(str, manifest.seeds))],
            "pairing": [manifest.study["pairing"]],
            **{
                table: [
                    ", ".join(f"{key} = {value}" for key, value in manifest.study[table].items() if value is not None)
                ]
                for table in ("model", "training")
            },
            "varied": [", ".join(manifest.varied) or "nothing but the topology"],
            "device": [f"{one.devices} x {one.device}, {one.runs_per_batch} runs in a batch" for one in segments],
            "versions": [", ".join(f"{name} {version}" for name, version in one.versions.items()) for one in segments],
        }
        rows = [[name, value] for name, values in described.items() for value in dict.fromkeys(values)]
        return Section("Data, versions and command", [Table("provenance", ["", ""], rows)])

    @cached_property
    def sections(self) -> list[Section]:
        findings, ranking = self._findings, self._findings.ranking
        sections = [descent.section(findings.descent)] if findings.descent else []
        if self._chosen:
            sections.append(choice.section(self._chosen, self._study.store.costs(), self._manifest.search))
        if findings.effects:
            sections.append(effects.section(findings.effects))
        if ranking:
            sections += self._ranking_sections(ranking)
        if findings.calibration:
            sections.append(calibration.section(findings.calibration, self._labels))
        if findings.cells:
            sections.append(explorer.section(findings, self._scores))
        if self._trained:
            sections.append(Section("Scores on held-out data", [scores.held_out_scores(findings)]))
        if findings.recovery:
            sections.append(recovery_section(findings.recovery))
        if ranking and ranking.measures:
            sections += self._measure_sections(ranking)
        if self._trained:
            sections.append(self._training_section())
        if self._trained and self._manifest.study["filter_heatmaps"]:
            sections.append(self._filter_section())
        return [
            *sections,
            *posterior.sections(self._study.runs, self._study.store, self._scores[-1]),
            self._provenance(),
        ]

    def write(self, export_to: Path | None = None) -> list[Path]:
        """Write results.csv, report.html and any choice.json in the study's folder, and return the folders written to.

        `export_to` gets them too, with each table and figure. The study's folder may then be read-only.
        """
        opening = [*self.verdicts, self.finding] if self._chosen else [self.finding, *self.verdicts]
        page = render(f"skipjax: {self._manifest.name}", " ".join(opening), self.sections, self.warnings)
        files = {"results.csv": to_csv(self._study.table), "report.html": page}
        if self._chosen:
            files["choice.json"] = choice.as_json(self._chosen, self._study.store.costs())

        def write_to(folder: Path) -> Path:
            for name, text in files.items():
                write_bytes(folder / name, text.encode())
            if not self._chosen:
                (folder / "choice.json").unlink(missing_ok=True)
            return folder

        written, root = [], self._study.store.root
        if export_to:
            export(self.sections, export_to)
            written.append(write_to(export_to))
        try:
            return [write_to(root), *written]
        except OSError as error:
            if not is_read_only(error):
                raise
            if not written:
                raise SkipjaxError(f"{root} is read-only; write the report elsewhere with --export FOLDER") from None
            return written
