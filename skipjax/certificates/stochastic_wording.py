"""The words and tables of a stochastic classifier's certificate."""

import math

from skipjax._common.shown_tables import Table
from skipjax._common.wording import significant
from skipjax.bounds import percent_up
from skipjax.certificates.record import Record, StochasticTerms
from skipjax.certificates.wording import Wording, shown_bound


def _statements(terms: StochasticTerms) -> list[str]:
    """Each with its own probability, and what it costs to pick between two of them after seeing both."""
    found = terms.certificate
    if not terms.held_out:
        return [found.statement]
    return [
        found.statement,
        f"With probability at least {1 - found.delta:.10g}, the one network at the centre of the prior errs on at most "
        f"{percent_up(terms.held_out.bound)} of those inputs. This is a held-out bound, and a separate statement.",
        f"The better of the two holds with probability {max(0, found.confidence - found.delta):.10g}.",
    ]


def _origin(terms: StochasticTerms) -> str:
    prior = "The prior saw no data"
    if terms.prior_examples:
        prior = f"The prior, its input scaling and its batch statistics come from {terms.prior_examples:,} examples"
    said = f"{prior}; the bound is evaluated on {terms.certificate.examples:,} that it never saw."
    if terms.design_bits:
        said += f" The choice of prior includes {terms.design_bits:,} bits for the network's design on this data."
    return said


def _rows(terms: StochasticTerms) -> list[tuple[str, str]]:
    """Every term of one certificate, from the weight draws to the bound."""
    found = terms.certificate
    each_delta = found.delta_monte_carlo / found.attempts
    rows = [
        (
            f"error of {found.draws:,} weight draws, on {found.batch_size:,} examples each",
            f"{found.empirical_risk:.2%}",
        ),
        (f"with the Monte Carlo term, at delta {each_delta:.3g}", percent_up(found.empirical_risk_bound)),
        ("KL of the posterior from the prior, nats", significant(found.kl, 4 if found.kl > 100 else 2)),
        ("choice of prior, nats", f"{math.log(found.choices):,.1f}"),
        (f"confidence, log(1 / {found.delta_pac_bayes:.3g}), nats", f"{-math.log(found.delta_pac_bayes):.1f}"),
        ("examples", f"{found.examples:,}"),
        (f"PAC-Bayes bound (its {found.form} form), with probability {found.confidence:.10g}", shown_bound(found)),
        ("test error of the stochastic classifier, an estimate", f"{found.test_error:.2%}"),
    ]
    if held := terms.held_out:
        name = f"held-out bound on the prior's mean network, with probability {1 - found.delta:.10g}"
        rows.append((name, percent_up(held.bound)))
        rows.append(("test error of that network", f"{held.test_error:.2%}"))
    return rows


def wording(terms: StochasticTerms) -> Wording:
    found = terms.certificate
    tightness = f"On the test examples, which are no part of it, the classifier errs on about {found.test_error:.2%}."
    warnings = []
    if found.form == "skip-paper":
        warnings.append(
            f"The skip paper's printed form is proved only with probability {found.confidence:.10g}, not 1 - delta."
        )
    return Wording(_statements(terms), _origin(terms), tightness, warnings, _rows(terms))


def comparison(records: list[Record]) -> Table:
    """One row for each topology and posterior."""
    labelled = [(record.topology, record.terms) for record in records if isinstance(record.terms, StochasticTerms)]
    diagonal = {topology: terms.certificate.bound for topology, terms in labelled if terms.family == "diagonal"}
    header = ["topology", "posterior", "bound", "vs diagonal", "error", "KL", "of it from R", "test error"]
    if labelled[0][1].held_out:
        header.append("held-out bound")
    rows = []
    for topology, terms in labelled:
        found = terms.certificate
        row = [topology, terms.family, shown_bound(found)]
        row.append(f"{100 * (found.bound - diagonal[topology]):+.2f}" if diagonal else "n/a")
        row += [f"{found.empirical_risk:.2%}", significant(found.kl), significant(terms.kl_of_correlation)]
        row.append(f"{found.test_error:.2%}")
        if terms.held_out:
            row.append(percent_up(terms.held_out.bound))
        rows.append(row)
    caption = (
        "The PAC-Bayes bounds all hold together. Differences are in points; above 0, diagonal is tighter. "
        "Cosine posteriors take R from their mean weights; learnt ones choose it to minimise the bound."
    )
    return Table("certificates", header, rows, caption)
