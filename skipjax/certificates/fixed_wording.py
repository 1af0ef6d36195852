"""The words and tables of one fixed network's certificate."""

import math

from skipjax._common.shown_tables import Table
from skipjax.bounds import NetworkCertificate
from skipjax.certificates.record import About, FixedTerms, Record
from skipjax.certificates.wording import Wording, shown_bound


def _error(certificate: NetworkCertificate) -> str:
    return f"{certificate.errors / certificate.examples:.2%}"


def _why_vacuous(certificate: NetworkCertificate) -> str:
    if certificate.errors > certificate.examples * (1 - 1 / certificate.classes) * 0.9:
        return "The network learnt nothing. Lower compression.pressure, or use a shallower network or more skips."
    return "The codeword is too long for so few examples. Raise compression.pressure, or use a smaller network."


def _rows(terms: FixedTerms) -> list[tuple[str, str]]:
    found = terms.certificate
    rows = [("errors and near-ties", f"{found.errors:,} ({_error(found)})"), ("examples", f"{found.examples:,}")]
    if found.set_aside:
        rows.append(("related examples that do not count", f"{found.set_aside:,}"))
    if terms.method == "compression":
        rows.append(("codeword, bits", f"{terms.codeword_bits:,}"))
        rows.append(("model, topology, scaling and data settings, bits", f"{terms.description_bits:,}"))
    if found.design_bits:
        rows.append(("the network's design on this data set, bits", f"{found.design_bits:,}"))
    rows.append((f"choice among {found.attempts:,}, bits", f"{math.log2(found.attempts):.1f}"))
    rows.append(("delta", f"{found.delta:g}"))
    rows.append((f"bound, with probability {1 - found.delta:.10g}", shown_bound(found)))
    if terms.method == "compression":
        rows.append(("test error, no part of the bound", f"{terms.test_error:.2%}"))
    return rows


def wording(terms: FixedTerms, about: About) -> Wording:
    found = terms.certificate
    if terms.method == "compression":
        tightness = (
            f"The network errs on {_error(found)} of its training examples, and the rest pays for its size. On the "
            f"test examples, which are no part of the bound, it errs on {terms.test_error:.2%}."
        )
        origin = "The bound is evaluated on the training examples."
        return Wording(
            [found.statement], origin, tightness, [_why_vacuous(found)] if found.vacuous else [], _rows(terms)
        )
    origin = (
        f"The run {about.run} was chosen {about.chosen}. The bound is evaluated on the test examples, which no run was "
        "trained on, and pays for a choice among all stored runs."
    )
    tightness = (
        f"The network errs on {_error(found)} of the test examples, and the rest allows for their luck and for the "
        "choice."
    )
    return Wording([found.statement], origin, tightness, [], _rows(terms))


def comparison(records: list[Record]) -> Table:
    rows = []
    for index, record in enumerate(records):
        assert isinstance(record.terms, FixedTerms)
        found = record.terms.certificate
        numbers = [shown_bound(found), _error(found), f"{found.bits:,.0f}", f"{record.terms.test_error:.2%}"]
        rows.append([record.topology, *numbers, f"topologies/{index}"])
    header = ("topology", "bound", "training error", "bits", "test error", "folder")
    return Table("certificates", header, rows, "These bounds all hold together.")
