"""The words, tables and page of a certificate."""

from typing import NamedTuple

from skipjax import __version__
from skipjax._common.shown_tables import Table, facts
from skipjax._common.wording import settings
from skipjax.bounds import percent_up
from skipjax.certificates import fixed_wording, stochastic_wording
from skipjax.certificates.record import FixedTerms, Record
from skipjax.report.networks import described
from skipjax.report.page import Answer, Lead, Section, next_steps, render
from skipjax.store import digest

_USING = {
    "To compute every term again from the weights and the data, run this in the page's folder:": "skipjax verify .",
    "To apply exactly this network to new inputs:": "skipjax predict . INPUTS",
    "To ship it without skipjax:": "skipjax export .",
}
_FOR_ONE_NETWORK = {
    "This bound is for a classifier that draws new weights for every input. For a bound on one network that you can "
    "ship, start from:": "skipjax init certify"
}


class Account(NamedTuple):
    """All that is said of a certificate. `comparison` lists the study's certificates, if it has several."""

    answers: list[Answer]
    warnings: list[str]
    terms: Table
    comparison: Table | None


def _network(record: Record) -> str:
    terms = record.terms
    model = dict(terms.claim.network.model if isinstance(terms, FixedTerms) else record.about.study.get("model", {}))
    name = model.pop("name", "mlp")
    return f"{described(name)}, with {f'{settings(model)} and ' if model else ''}the topology {record.topology}"


def account_of(record: Record, records: list[Record]) -> Account:
    """`records` are all of the study's certificates."""
    terms = record.terms
    if isinstance(terms, FixedTerms):
        said = fixed_wording.wording(terms, record.about)
        comparison = fixed_wording.comparison
    else:
        said = stochastic_wording.wording(terms)
        comparison = stochastic_wording.comparison
    where = f"{_network(record)}. Its weights are in the file {record.weights_file}."
    answers = [
        Answer("What is certified?", said.statements),
        Answer("Which network?", [f"{where} The data is {record.about.data}. {said.origin}"]),
        Answer("How tight is it?", [f"The bound is {percent_up(record.bound)}. {said.tightness}"]),
    ]
    table = Table("certificate-terms", ("term", "value"), said.terms)
    return Account(answers, said.warnings, table, comparison(records) if len(records) > 1 else None)


def page(record: Record, records: list[Record], command: str) -> str:
    """`command` is the one that made the certificate, if a command did."""
    about = record.about
    account = account_of(record, records)
    known = {
        "command": [command],
        "network": [_network(record)],
        "run": [about.run],
        "weights": [f"{record.weights_file}, beside this page"],
        "their SHA-256": [digest(record.weights)],
        "data": [about.data],
        "reading": about.reading,
        "classes": [about.class_counts],
        "skipjax": [__version__],
    }
    sections = [
        Section("What was run", [facts("provenance", known)]),
        Section("The terms of the bound", [account.terms]),
    ]
    if account.comparison:
        sections.append(Section("Every certificate of the study", [account.comparison]))
    sections.append(next_steps(_USING if isinstance(record.terms, FixedTerms) else _FOR_ONE_NETWORK))
    (_, (statement, *conditions)), *answers = account.answers
    # These qualify the guarantee itself, and so are not folded away.
    answers += [Answer("What to beware of?", account.warnings)] if account.warnings else []
    return render(f"Certificate: {about.name}", Lead(statement, conditions), answers, sections)
