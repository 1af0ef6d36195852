"""A certificate study's tables and page, from what certificate.json holds."""

import math
from collections.abc import Mapping
from typing import Any

from skipjax.bounds.certificate import percent_up
from skipjax.report.page import Section, render
from skipjax.report.tables import Table

Record = Mapping[str, Any]


def shown_bound(row: Record) -> str:
    return percent_up(row["bound"]) + " (vacuous)" * row["vacuous"]


def warnings(result: Record) -> list[str]:
    """What a reader must know before relying on the bound."""
    if result["form"] != "skip-paper":
        return []
    return [
        f"The skip paper's printed form is proved only with probability {result['confidence']:.10g}, not 1 - delta."
    ]


def better_of_two(result: Record) -> str:
    """What it costs to pick between the two kinds of bound after seeing them. Empty if there is only one."""
    if not result["held_out"]:
        return ""
    return (
        "The PAC-Bayes bound and the held-out bound are separate statements; the better of the two holds with "
        f"probability {max(0, result['confidence'] - result['delta']):.10g}."
    )


def origin(result: Record) -> str:
    """Which examples did what."""
    prior = "The prior saw no data"
    if result["prior_examples"]:
        prior = f"The prior, its input scaling and its batch statistics come from {result['prior_examples']:,} examples"
    return f"{result['data']}. {prior}; the bound is evaluated on {result['examples']:,} that it never saw."


def terms(row: Record) -> Table:
    """Every term of one certificate, from the weight draws to the bound."""
    rows = [
        (
            f"error of {row['draws']:,} weight draws, on {row['batch_size']:,} examples each",
            f"{row['empirical_risk']:.2%}",
        ),
        (
            f"with the Monte Carlo term, at delta {row['delta_monte_carlo'] / row['attempts']:.3g}",
            percent_up(row["empirical_risk_bound"]),
        ),
        ("KL(posterior || prior), nats", f"{row['kl']:,.1f}"),
        ("choice of prior, nats", f"{math.log(row['choices']):,.1f}"),
        (f"confidence, log(1 / {row['delta_pac_bayes']:.3g}), nats", f"{-math.log(row['delta_pac_bayes']):.1f}"),
        ("examples", f"{row['examples']:,}"),
        (f"bound ({row['form']})", shown_bound(row)),
        ("test error of the stochastic classifier, an estimate", f"{row['test_error']:.2%}"),
    ]
    if held := row["held_out"]:
        rows.append(("held-out bound on the prior's mean network, a separate statement", percent_up(held["bound"])))
        rows.append(("test error of that network", f"{held['test_error']:.2%}"))
    return Table("certificate-terms", ("term", "value"), rows)


def comparison(result: Record) -> Table:
    """One row for each topology and posterior."""
    rows = result["certificates"]
    diagonal = {row["topology"]: row["bound"] for row in rows if row["family"] == "diagonal"}
    header = ["topology", "posterior", "bound", "vs diagonal", "error", "KL", "of it from R", "test error"]
    cells = [
        [
            row["topology"],
            row["family"],
            shown_bound(row),
            f"{100 * (row['bound'] - diagonal[row['topology']]):+.2f}" if diagonal else "n/a",
            f"{row['empirical_risk']:.2%}",
            f"{row['kl']:,.0f}",
            f"{row.get('kl_of_correlation', 0):,.0f}",
            f"{row['test_error']:.2%}",
            *([percent_up(row["held_out"]["bound"])] if row["held_out"] else []),
        ]
        for row in rows
    ]
    caption = (
        "The PAC-Bayes bounds all hold together. Differences are in points; above 0, diagonal is tighter. "
        "Cosine posteriors take R from their mean weights; learnt ones choose it to minimise the bound."
    )
    return Table("certificates", header + ["held-out bound"] * bool(result["held_out"]), cells, caption)


def certificate_page(result: Record) -> str:
    sections = [
        Section("The certificate", [origin(result), result["class_counts"], terms(result), better_of_two(result)])
    ]
    if len(result["certificates"]) > 1:
        sections.append(Section("Every topology and posterior", [comparison(result)]))
    return render(result["name"], result["statement"], sections, warnings(result))
