"""What the words about a certificate are made of, whatever its method."""

from typing import NamedTuple

from skipjax.bounds import Certificate, NetworkCertificate, percent_up


class Wording(NamedTuple):
    """`origin` says which examples did what, and `terms` names each term of the bound with its value."""

    statements: list[str]
    origin: str
    tightness: str
    warnings: list[str]
    terms: list[tuple[str, str]]


def shown_bound(certificate: Certificate | NetworkCertificate) -> str:
    shown = percent_up(certificate.bound)
    return f"{shown} (vacuous)" if certificate.vacuous else shown
