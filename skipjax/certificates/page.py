"""The words, tables and page of a certificate of any kind, from what certificate.json holds."""

from skipjax._common.wording import settings
from skipjax.bounds.certificate import percent_up
from skipjax.certificates import fixed_wording as network_certificates
from skipjax.certificates import stochastic_wording as stochastic_certificates
from skipjax.certificates.stochastic_wording import Record
from skipjax.report.page import Answer, Block, Command, Section, render
from skipjax.report.tables import Table, facts


def is_fixed(result: Record) -> bool:
    """Whether the certificate is about one fixed network, and so can be verified."""
    return "method" in result


def warnings(result: Record) -> list[str]:
    """What a reader must know before relying on the bound."""
    return (network_certificates if is_fixed(result) else stochastic_certificates).warnings(result)


def _network(result: Record) -> str:
    model = dict(result["network"]["model"] if is_fixed(result) else result["study"].get("model", {}))
    name = model.pop("name", "mlp")
    return name + f" ({settings(model)})" * bool(model) + f", with the topology {result['topology']}"


def answers(result: Record) -> list[Answer]:
    kind = network_certificates if is_fixed(result) else stochastic_certificates
    about = f"{_network(result)}. Its weights are in the file {result['weights']}. {kind.origin(result)}"
    return [
        Answer("What is certified?", kind.statements(result)),
        Answer("Which network?", [about]),
        Answer("How tight is it?", [f"The bound is {percent_up(result['bound'])}. {kind.tightness(result)}"]),
    ]


def tables(result: Record) -> list[Table]:
    """The terms of the bound, and the study's other certificates if it has any."""
    kind = network_certificates if is_fixed(result) else stochastic_certificates
    return [kind.terms(result), *([kind.comparison(result)] if len(result.get("certificates", ())) > 1 else [])]


def page(result: Record, command: str = "") -> str:
    """`command` is the one that made the certificate, if a command did."""
    described = {
        "command": [command],
        "network": [_network(result)],
        "run": [result.get("run", "")],
        "weights": [f"{result['weights']}, beside this page"],
        "their SHA-256": [result["weights_sha256"]],
        "data": [result["data"]],
        "reading": result.get("reading", []),
        "classes": [result.get("class_counts", "")],
        "skipjax": [result["skipjax"]],
    }
    terms, *others = tables(result)
    sections = [Section("What was run", [facts("provenance", described)]), Section("The terms of the bound", [terms])]
    sections += [Section("Every certificate of the study", others)] if others else []
    if is_fixed(result):
        check: list[Block] = [
            "To compute every term again from the weights and the data, run this in the page's folder:"
        ]
        sections.append(Section("Check it yourself", [*check, Command("skipjax verify .")]))
    return render(f"Certificate: {result['name']}", answers(result), sections, warnings(result))
