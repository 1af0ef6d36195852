"""The papers' claims about their measures, tested on a study's cells."""

import math
from dataclasses import dataclass

import pandas as pd

from skipjax._common.live import is_own
from skipjax.analysis.ranking import crossing, gaps_in
from skipjax.stats import Estimate, associate, paired_difference, partial_spearman
from skipjax.store import Manifest

# The skip paper's scores are the totals, and the weight-correlation paper's is pbc.
_RIVALS = (
    *(("pbgc_total", rival) for rival in ("log_pfn", "log_psn", "pbc_total", "pb")),
    *(("pbgc", rival) for rival in ("log_pfn", "log_psn", "pbc")),
    ("pbc", "pb"),
)
_PAPERS_NETWORKS = ("mlp", "cnn", "fcn", "vgg", "resnet", "wide-resnet", "densenet")


@dataclass(frozen=True)
class Claims:
    """Each list has an estimate for each of `gaps`.

    `differences` are of tau, a claimed measure's less its rival's. `cross_term` is a Spearman correlation at equal pbc.
    """

    gaps: list[str]
    differences: dict[tuple[str, str], list[Estimate]]
    cross_term: list[Estimate]


@dataclass(frozen=True)
class AtEqualLoss:
    """Spearman correlations with each of `gaps`: of the measures at equal training loss, and of that by itself."""

    gaps: list[str]
    measures: dict[str, list[Estimate]]
    training_loss: list[Estimate]


def networks_like_the_papers(manifest: Manifest) -> int:
    """How many different classifiers of the papers' kinds a study compares: 0 if it has any of another kind."""
    models = [(cell.configuration.model["name"], cell.configuration.model.get("block")) for cell in manifest.cells]
    theirs = all(str(name).startswith(_PAPERS_NETWORKS) and not is_own(name) and not block for name, block in models)
    if manifest.search or manifest.task != "classification" or not theirs:
        return 0
    return len({(name, cell.topology) for (name, _), cell in zip(models, manifest.cells, strict=True)})


def _given(means: pd.DataFrame, name: str, control: str) -> list[Estimate]:
    return [partial_spearman(means[name], means[gap], means[control], **crossing(means)) for gap in gaps_in(means)]


def claims_in(means: pd.DataFrame) -> Claims:
    """`means` has a row for each cell."""
    gaps, labels = gaps_in(means), crossing(means)
    differences = {
        (claimed, rival): [paired_difference(means[claimed], means[rival], means[gap], **labels) for gap in gaps]
        for claimed, rival in _RIVALS
        if claimed in means
    }
    return Claims(gaps, differences, _given(means, "cross_term", "pbc"))


def at_equal_loss(means: pd.DataFrame, names: list[str]) -> AtEqualLoss:
    partials = {name: _given(means, name, "train_loss") for name in [*names, "skips"]}
    defined = [name for name, by_gap in partials.items() if math.isfinite(by_gap[0].value)]
    alone = [associate(means["train_loss"], means[gap], **crossing(means)) for gap in gaps_in(means)]
    return AtEqualLoss(
        gaps_in(means),
        {name: partials[name] for name in sorted(defined, key=lambda name: -partials[name][0].value)},
        [Estimate(found.n, found.spearman, found.spearman_low, found.spearman_high) for found in alone],
    )
