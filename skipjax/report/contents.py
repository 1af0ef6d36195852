"""What a sweep's report says, in the order of a reader's questions."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from skipjax._common.shown_tables import frame_to_csv
from skipjax.analysis import Findings, failure_of, gains_table
from skipjax.errors import SkipjaxError
from skipjax.report import (
    calibration,
    choice,
    descent,
    effects,
    explorer,
    figures,
    gains,
    opening,
    overview,
    papers,
    posterior,
    ranking,
    scores,
    signals,
    training,
    tuning,
    warnings,
)
from skipjax.report.export import export
from skipjax.report.opening import Opening
from skipjax.report.page import Answer, Block, Lead, Plot, Section, next_steps, render
from skipjax.report.scores import spoken
from skipjax.report.verdict import finding, under_its_setting
from skipjax.store import is_read_only, write_bytes


class Report:
    """A study's findings, as sentences, tables and figures."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._study = findings.study
        self._manifest = findings.manifest
        self._chosen = [verdict for verdict in findings.verdicts if verdict.chosen]

    @cached_property
    def opening(self) -> Opening:
        return opening.opening_of(self.findings)

    @cached_property
    def lead(self) -> Lead:
        return opening.lead(self.findings, self.opening)

    @cached_property
    def warnings(self) -> list[str]:
        of_measures = warnings.of_the_measures(self.findings) if self.findings.is_about_the_gap else ()
        return [*warnings.of_the_runs(self.findings), *of_measures]

    @cached_property
    def answers(self) -> list[Answer]:
        """What else a reader must know at once."""
        best, verdicts = self.findings.best_verdict, self.findings.verdicts
        which = [under_its_setting(best)] if best else [finding(verdict, None) for verdict in verdicts[:1]]
        found = {
            "Which topology should I use?": [said for said in which if said != self.opening.headline],
            "Why did runs fail?": signals.answer(self.findings),
        }
        return [Answer(question, paragraphs) for question, paragraphs in found.items() if paragraphs]

    @property
    def next_commands(self) -> dict[str, list[str]]:
        """By their purpose: the command, and any arguments after the folder."""
        if all(map(failure_of, self._study.runs)):
            return {}
        commands = {
            "To apply the network to new inputs": ["predict", "INPUTS"],
            "To see which skips and blocks it needs": ["diagnose"],
        }
        if self._manifest.task == "classification":
            commands["To bound its error"] = ["certify"]
        return commands

    def _next_section(self) -> Section:
        commands = {
            f"{why}:": " ".join(["skipjax", name, ".", *rest]) for why, (name, *rest) in self.next_commands.items()
        }
        exporting = "To write every table as CSV, Markdown and LaTeX, and every figure as SVG, PDF and PNG:"
        steps = next_steps(commands | {exporting: "skipjax report . --export export"})
        where = "Run these in this page's folder, where results.csv has a row for every run."
        return Section(
            steps.title, [f"{where} If the model is code of yours, the first ones need --study FILE.", *steps.blocks]
        )

    def _topology_section(self) -> Section:
        findings = self.findings
        blocks = choice.blocks(self._chosen, self._study.store.costs(), self._manifest.search)
        blocks += filter(None, [tuning.section(self._manifest), explorer.section(findings)])
        if findings.trained:
            blocks.append(Section("Every score on held-out data", [*scores.held_out_scores(findings)], folded=True))
        blocks += [effects.section(findings.effects)] if findings.effects else []
        return Section("Which topology to use" if findings.verdicts else "How well it did", blocks)

    def _prediction_section(self) -> Section:
        findings = self.findings
        cautions = () if findings.is_about_the_gap else warnings.of_the_measures(findings)
        blocks: list[Block] = [*opening.gap_answer(findings), *ranking.EXPLANATION, *cautions]
        for found in findings.rankings:
            name = "ranking" if found.target == "gap" else f"ranking-{found.target.replace('_', '-')}"
            drawn = [Plot(name, figures.ranking_figure(found), ranking.CAPTION)] if found.measures else []
            numbers = Section("The numbers", [ranking.ranking_table(found, name)], folded=bool(drawn))
            blocks.append(Section(f"The {spoken(found.target)}", [*drawn, numbers]))
        checks: list[Block] = [ranking.trust_section(findings.trust)] if findings.trust else []
        if findings.at_equal_loss and findings.ranking:
            caption = "Blue: means over seeds, with their Kendall tau in brackets. Grey: single runs."
            scatter = Plot("measures", figures.scatter_figure(findings.ranking), caption)
            checks.append(ranking.equal_loss_section(findings.at_equal_loss))
            checks.append(Section("Each measure against the loss gap", [scatter], folded=True))
        for number, (setup, within) in enumerate(findings.rankings_within.items(), 1):
            table = ranking.ranking_table(within, f"ranking-within-{number}")
            checks.append(Section(f"Within {setup}", [table], folded=True))
        return Section("What predicts the gap", blocks + ([Section("A closer look", checks)] if checks else []))

    @cached_property
    def sections(self) -> list[Section]:
        findings = self.findings
        on_gaps = [
            self._prediction_section() if findings.ranking else None,
            calibration.section(findings.calibration, findings.labels) if findings.calibration else None,
            *papers.sections(findings),
        ]
        folded = [replace(section, folded=True) for section in on_gaps if section]
        sections = [
            descent.section(findings.descent) if findings.descent else None,
            gains.section(findings),
            *(on_gaps if findings.is_about_the_gap else ()),
            self._topology_section() if findings.cells else None,
            training.section(findings) if findings.trained else None,
            signals.section(findings),
            Section("The gap between training and test", folded) if folded and not findings.is_about_the_gap else None,
            *posterior.sections(findings.posteriors, self._study.store),
            overview.section(findings),
            self._next_section(),
        ]
        return [section for section in sections if section]

    def write(self, export_to: Path | None = None, page: bool = True) -> list[Path]:
        """Write results.csv, report.html and any gains.csv and choice.json, and return the folders written to.

        They go in the study's folder. `export_to` gets them too, with each table and figure, and the study's folder may
        then be read-only. Without `page`, no figure is drawn, and an earlier report.html is removed as out of date.
        """
        files = {"results.csv": frame_to_csv(self._study.table)}
        if page:
            title = f"skipjax: {self._manifest.name}"
            answers = [*self.answers, Answer("What was run?", [overview.what_was_run(self.findings)])]
            files["report.html"] = render(title, self.lead, answers, self.sections, self.warnings)
        if self._chosen:
            files["choice.json"] = choice.as_json(self._chosen, self._study.store.costs())

        if self.findings.gains:
            files["gains.csv"] = frame_to_csv(gains_table(self.findings.gains, self._manifest))

        def write_to(folder: Path) -> Path:
            for name, text in files.items():
                write_bytes(folder / name, text.encode())
            for name in {"report.html", "choice.json", "gains.csv"} - files.keys():
                (folder / name).unlink(missing_ok=True)
            return folder

        root = self._study.store.root
        written = []
        if export_to:
            export([*filter(None, [self.lead.picture]), *self.sections], export_to)
            for name, text in (explorer.data_files(self.findings) | signals.data_file(self.findings)).items():
                write_bytes(export_to / name, text.encode())
            written.append(write_to(export_to))
        try:
            return [write_to(root), *written]
        except OSError as error:
            if not is_read_only(error):
                raise
            if not written:
                raise SkipjaxError(f"{root} is read-only; write the report elsewhere with --export FOLDER") from None
            return written
