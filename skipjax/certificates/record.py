"""The record of one certificate, by any method. certificate.json holds all its parts' fields side by side."""

import dataclasses
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from skipjax import __version__
from skipjax.bounds import Certificate, NetworkCertificate, Sketch
from skipjax.certificates.claim import RESTORE, Claim
from skipjax.data import Dataset, Encoding, describe_reading, describe_targets
from skipjax.errors import SkipjaxError
from skipjax.store import digest

FORMAT = 3
WEIGHTS = {"compression": "codeword.bin", "held-out": "network.safetensors", "stochastic": "posterior.safetensors"}
Json = dict[str, Any]


def _fields_of(kind: Any, stored: Json, without: tuple[str, ...] = ()) -> Json:
    """The entries that are fields of this dataclass. Raises if one that it needs is missing."""
    fields = [one for one in dataclasses.fields(kind) if one.name not in without]
    for one in fields:
        if one.name not in stored and one.default is one.default_factory is dataclasses.MISSING:
            raise SkipjaxError(f"certificate.json lacks {one.name!r}; {RESTORE}")
    return {one.name: stored[one.name] for one in fields if one.name in stored}


@dataclass(frozen=True)
class About:
    """What helps a reader, and proves nothing. A sweep's `run` comes with how it was `chosen`."""

    name: str = ""
    data: str = ""
    reading: list[str] = field(default_factory=list)
    encoding: Json = field(default_factory=dict)
    class_counts: str = ""
    study: Json = field(default_factory=dict)
    run: str = ""
    chosen: str = ""

    @classmethod
    def of(cls, name: str, data: Dataset) -> Self:
        return cls(name, data.description, describe_reading(data), Encoding.of(data).as_json(), describe_targets(data))


@dataclass(frozen=True)
class FixedTerms:
    """The bound on one fixed network, which `verify` can compute again from the `claim`."""

    claim: Claim
    certificate: NetworkCertificate
    test_error: float
    codeword_bits: int = 0
    description_bits: int = 0

    @property
    def method(self) -> str:
        return self.claim.method

    def numbers(self) -> Json:
        """All that follows from the claim, the weights and the data."""
        found = {name: value for name, value in asdict(self.certificate).items() if name != "sketch"}
        if self.method == "compression":
            found |= {"codeword_bits": self.codeword_bits, "description_bits": self.description_bits}
        return found | {"test_error": self.test_error}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        claim = Claim.from_dict({key: stored[key] for key in Claim.model_fields if key in stored})
        try:
            sketch = Sketch(**stored["sketch"]) if stored.get("sketch") else None
        except TypeError:
            raise SkipjaxError(f"the sketch in certificate.json is damaged; {RESTORE}") from None
        certificate = NetworkCertificate(**_fields_of(NetworkCertificate, stored, without=("sketch",)), sketch=sketch)
        return cls(claim, certificate, **_fields_of(cls, stored, without=("claim", "certificate")))


@dataclass(frozen=True)
class HeldOutBound:
    """The plain bound on the one network at the centre of a prior, from its `error` on the bound's examples."""

    bound: float
    error: float
    test_error: float


@dataclass(frozen=True)
class StochasticTerms:
    """The bound on a classifier that draws its weights from a posterior of some `family`.

    `prior_examples` trained the prior. A correlated posterior has `R`, which accounts for `kl_of_correlation`.
    """

    certificate: Certificate
    family: str
    held_out: HeldOutBound | None
    prior_examples: int = 0
    design_bits: int = 0
    R: list[list[float]] | None = None
    kl_of_correlation: float = 0.0

    @property
    def method(self) -> str:
        return "stochastic"

    def numbers(self) -> Json:
        found = asdict(self)
        return found.pop("certificate") | found

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        own = _fields_of(cls, stored, without=("certificate",))
        own["held_out"] = own["held_out"] and HeldOutBound(**own["held_out"])
        return cls(Certificate(**_fields_of(Certificate, stored)), **own)


@dataclass(frozen=True)
class Record:
    """A certificate, and the bytes of the `weights` that it is about."""

    about: About
    topology: str
    terms: FixedTerms | StochasticTerms
    weights: bytes
    format: int = FORMAT

    @property
    def bound(self) -> float:
        return self.terms.certificate.bound

    @property
    def weights_file(self) -> str:
        return WEIGHTS[self.terms.method]

    def summary(self) -> Json:
        """The terms, and which weights they are about."""
        certificate = self.terms.certificate
        return {
            **self.terms.numbers(),
            "method": self.terms.method,
            "vacuous": certificate.vacuous,
            "statement": certificate.statement,
            "topology": self.topology,
            "weights": self.weights_file,
            "weights_sha256": digest(self.weights),
        }

    def as_json(self) -> Json:
        about = {name: value for name, value in asdict(self.about).items() if value or name == "reading"}
        whole = {"format": self.format, "skipjax": __version__} | self.summary() | about
        if isinstance(self.terms, FixedTerms):
            sketch = self.terms.certificate.sketch
            whole |= self.terms.claim.model_dump() | {"sketch": sketch and asdict(sketch)}
        return whole

    @classmethod
    def from_json(cls, stored: Json, weights: bytes) -> Self:
        kind = StochasticTerms if stored.get("method") == "stochastic" else FixedTerms
        about = About(**_fields_of(About, stored))
        return cls(about, str(stored.get("topology", "")), kind.from_json(stored), weights, stored["format"])
