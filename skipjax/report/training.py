"""The section on how training went."""

from skipjax.analysis import Findings
from skipjax.plots import COLOURS, filter_figure
from skipjax.report import figures
from skipjax.report.page import Block, Plot, Section
from skipjax.report.scores import ON_A_SAMPLE, scores_of


def _filters(findings: Findings) -> Section:
    maps = findings.filter_maps
    caption = "How alike each filter is to the others on the same input channel (mean |cosine|), in the first seed."
    return Section("Filters", [Plot("filters", filter_figure(maps), caption) if maps else "There are no convolutions."])


def section(findings: Findings) -> Section:
    cells, scores = findings.trained, scores_of(findings.manifest)
    wide, narrow = (figures.curves_figure(cells, scores, columns) for columns in (3, 1))
    caption = "Means over the seeds that did not blow up, with a line for each configuration."
    if any(cell.entry.is_scored_on_samples for cell in cells):
        caption += f" {ON_A_SAMPLE}"
    blocks: list[Block] = [Plot("curves", wide, caption, narrow)]
    if len(cells) <= len(COLOURS):
        wide, narrow = (figures.layers_figure(cells, columns) for columns in (3, 1))
        caption = "Weight correlation in each layer, from the first (dark) to the last (light)."
        blocks.append(Plot("layers", wide, caption, narrow))
    if findings.manifest.filter_heatmaps:
        blocks.append(_filters(findings))
    return Section("How training went", blocks)
