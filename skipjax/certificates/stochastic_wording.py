"""The words and tables of a stochastic classifier's certificate, from what certificate.json holds."""

import math
from collections.abc import Mapping
from typing import Any

from skipjax._common.wording import significant
from skipjax.bounds.certificate import percent_up
from skipjax.report.tables import Table

Record = Mapping[str, Any]


def shown_bound(row: Record) -> str:
    return percent_up(row["bound"]) + " (vacuous)" * row["vacuous"]


def warnings(result: Record) -> list[str]:
    if result["form"] != "skip-paper":
        return []
    return [
        f"The skip paper's printed form is proved only with probability {result['confidence']:.10g}, not 1 - delta."
    ]


def statements(result: Record) -> list[str]:
    """Each with its own probability, and what it costs to pick between two of them after seeing both."""
    if not (held := result["held_out"]):
        return [result["statement"]]
    return [
        result["statement"],
        f"With probability at least {1 - result['delta']:.10g}, the one network at the centre of the prior errs on at "
        f"most {percent_up(held['bound'])} of those inputs. This is a held-out bound, and a separate statement.",
        f"The better of the two holds with probability {max(0, result['confidence'] - result['delta']):.10g}.",
    ]


def tightness(result: Record) -> str:
    return f"On the test examples, which are no part of it, the classifier errs on about {result['test_error']:.2%}."


def origin(result: Record) -> str:
    """Which examples did what."""
    prior = "The prior saw no data"
    if result["prior_examples"]:
        prior = f"The prior, its input scaling and its batch statistics come from {result['prior_examples']:,} examples"
    said = f"The data is {result['data']}. {prior}; the bound is evaluated on {result['examples']:,} that it never saw."
    if result["design_bits"]:
        return (
            f"{said} The choice of prior includes {result['design_bits']:,} bits for the network's design on this data."
        )
    return said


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
        ("KL of the posterior from the prior, nats", significant(row["kl"], 4 if row["kl"] > 100 else 2)),
        ("choice of prior, nats", f"{math.log(row['choices']):,.1f}"),
        (f"confidence, log(1 / {row['delta_pac_bayes']:.3g}), nats", f"{-math.log(row['delta_pac_bayes']):.1f}"),
        ("examples", f"{row['examples']:,}"),
        (f"PAC-Bayes bound (its {row['form']} form), with probability {row['confidence']:.10g}", shown_bound(row)),
        ("test error of the stochastic classifier, an estimate", f"{row['test_error']:.2%}"),
    ]
    if held := row["held_out"]:
        name = f"held-out bound on the prior's mean network, with probability {1 - row['delta']:.10g}"
        rows.append((name, percent_up(held["bound"])))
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
            significant(row["kl"]),
            significant(row.get("kl_of_correlation", 0)),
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
