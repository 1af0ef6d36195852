"""The words, tables and page of a certificate."""

from typing import NamedTuple

from skipjax import __version__
from skipjax._common.shown_tables import Table, facts
from skipjax._common.wording import settings
from skipjax.bounds import percent_up
from skipjax.certificates import fixed_wording, stochastic_wording
from skipjax.certificates.record import FixedTerms, Record
from skipjax.report.page import Answer, Command, Section, render
from skipjax.store import digest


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
    described = f"{name} ({settings(model)})" if model else name
    return f"{described}, with the topology {record.topology}"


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
    described = {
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
        Section("What was run", [facts("provenance", described)]),
        Section("The terms of the bound", [account.terms]),
    ]
    if account.comparison:
        sections.append(Section("Every certificate of the study", [account.comparison]))
    if isinstance(record.terms, FixedTerms):
        how = "To compute every term again from the weights and the data, run this in the page's folder:"
        sections.append(Section("Check it yourself", [how, Command("skipjax verify .")]))
    return render(f"Certificate: {about.name}", account.answers, sections, account.warnings)
