"""What a sweep's report says, in the order of a reader's questions."""

from functools import cached_property
from pathlib import Path

from skipjax._common.shown_tables import Table, frame_to_csv
from skipjax._common.wording import with_interval
from skipjax.analysis import FEWEST_CELLS, TARGET_NAMES, Findings, gains_table
from skipjax.errors import SkipjaxError
from skipjax.report import (
    calibration,
    choice,
    descent,
    effects,
    explorer,
    figures,
    gains,
    overview,
    papers,
    posterior,
    ranking,
    scores,
    signals,
    training,
    tuning,
)
from skipjax.report.export import export
from skipjax.report.page import Answer, Block, Command, Plot, Section, render
from skipjax.report.verdict import finding, recommendation, to_paste
from skipjax.store import MOST_COSTED, is_read_only, write_bytes

_MOST_VERDICTS, _MOST_SCORES_IN_THE_TERMINAL = 6, 16
_EXPORTING = Section(
    "Take it with you",
    [
        "Each table and figure has its own download link. Beside this page, results.csv has a row for every run. To "
        "write all tables as CSV, Markdown and LaTeX, all figures as SVG, PDF and PNG, and the numbers behind every R "
        "and every curve, run this in the folder that holds this page:",
        Command("skipjax report . --export export"),
    ],
)


class Report:
    """A study's findings, as sentences, tables and figures."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._study = findings.study
        self._manifest = findings.manifest
        self._chosen = [verdict for verdict in findings.verdicts if verdict.chosen]

    @cached_property
    def warnings(self) -> list[str]:
        return list(overview.warnings(self.findings))

    @property
    def to_paste(self) -> list[str]:
        return to_paste(self._chosen[0]) if self._manifest.search and self._chosen else []

    @property
    def recommendations(self) -> list[str]:
        """What to do, in a sentence for each of the first few settings."""
        shown = self._chosen[:_MOST_VERDICTS]
        return [(f"With {one.setting}: " if one.setting else "") + recommendation(one) for one in shown]

    def _topology_answer(self) -> list[str]:
        """Under each of the first few settings. Or why none is chosen."""
        shown = self._chosen[:_MOST_VERDICTS] or self.findings.verdicts[:1]
        said = [finding(verdict, self._manifest.search) for verdict in shown]
        if len(self._chosen) > _MOST_VERDICTS:
            said.append(f"The report has all {len(self._chosen)} settings.")
        return said

    def _score_answer(self) -> list[str]:
        """Empty if the answer on topologies has said it."""
        findings, score = self.findings, scores.headline(self._manifest)
        if not findings.trained:
            return ["No run has finished without diverging, so there is nothing to rank."]
        if findings.ranking:
            return [] if findings.verdicts else [f"The {scores.spoken(score)} {scores.span(findings, score)}."]
        facts = [
            f"{cell.label} has {scores.spoken(score)} {with_interval(cell.metric(score), scores.format_of(score))} "
            f"and loss gap (test less training loss) {with_interval(cell.metric('gap'), '.3f')}."
            for cell in findings.trained
        ]
        return [*facts, f"Finding what predicts the gap takes at least {FEWEST_CELLS} configurations."]

    def _gap_answer(self) -> list[str]:
        if not (rankings := self.findings.rankings):
            return []
        spans = "; ".join(
            f"the {TARGET_NAMES[one.target]} {scores.span(self.findings, one.target)}" for one in rankings[:-1]
        )
        opening = (
            f"A gap is how much worse a network does on test examples than on its training examples. Here {spans}. "
            "A measure tries to predict it without the test labels, and scores +1 for the right order and 0 for a "
            "coin's."
        )
        return [opening, *map(ranking.finding, rankings), ranking.gap_is_no_guide(rankings)]

    @cached_property
    def answers(self) -> list[Answer]:
        """What the study found, in words."""
        penalty, split = self.findings.descent, self.findings.calibration
        found = {
            **gains.answers(self.findings),
            "Which topology should I use?": self._topology_answer(),
            "Why did runs fail?": signals.answer(self.findings),
            "Does the penalty help?": [descent.finding(penalty)] if penalty else [],
            "How well did it do?": self._score_answer(),
            "What predicts the gap?": self._gap_answer(),
            "Why do the gaps differ?": [calibration.finding(split.comparison)] if split and split.comparison else [],
        }
        return [Answer(question, paragraphs) for question, paragraphs in found.items() if paragraphs]

    @property
    def brief(self) -> list[Table]:
        """The tables for a terminal."""
        costs, findings = self._study.store.costs(), self.findings
        tables = [choice.brief_table(verdict, costs, MOST_COSTED) for verdict in self._chosen[:_MOST_VERDICTS]]
        if not tables and 0 < len(findings.trained) <= _MOST_SCORES_IN_THE_TERMINAL:
            tables.append(scores.held_out_scores(findings)[0])
        if not self._chosen and findings.ranking and findings.ranking.measures:
            tables.append(ranking.brief_table(findings.rankings))
        return tables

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
        blocks: list[Block] = [*ranking.EXPLANATION]
        for found in findings.rankings:
            name = "ranking" if found.target == "gap" else f"ranking-{found.target.replace('_', '-')}"
            caption = "Right of the line is the right order, and left is backwards. Bars are 95% intervals."
            drawn = [Plot(name, figures.ranking_figure(found), caption)] if found.measures else []
            numbers = Section("The numbers", [ranking.ranking_table(found, name)], folded=bool(drawn))
            blocks.append(Section(f"The {TARGET_NAMES[found.target]}", [*drawn, numbers]))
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
        sections = [
            overview.section(findings),
            descent.section(findings.descent) if findings.descent else None,
            gains.section(findings),
            self._topology_section() if findings.cells else None,
            self._prediction_section() if findings.ranking else None,
            calibration.section(findings.calibration, findings.labels) if findings.calibration else None,
            training.section(findings) if findings.trained else None,
            signals.section(findings),
            *papers.sections(findings),
            *posterior.sections(findings.posteriors, self._study.store),
            _EXPORTING,
        ]
        return [section for section in sections if section]

    def write(self, export_to: Path | None = None, page: bool = True) -> list[Path]:
        """Write results.csv, report.html and any gains.csv and choice.json, and return the folders written to.

        They go in the study's folder. `export_to` gets them too, with each table and figure, and the study's folder may
        then be read-only. Without `page`, no figure is drawn, and an earlier report.html is removed as out of date.
        """
        files = {"results.csv": frame_to_csv(self._study.table)}
        if page:
            answers = [Answer("What was run?", [overview.what_was_run(self.findings)]), *self.answers]
            files["report.html"] = render(f"skipjax: {self._manifest.name}", answers, self.sections, self.warnings)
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
            export(self.sections, export_to)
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
