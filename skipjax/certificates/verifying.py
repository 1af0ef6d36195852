"""Opening the certificate of one fixed network, and checking it."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from markupsafe import Markup

from skipjax._common import user_code
from skipjax.bounds import NetworkCertificate, percent_up
from skipjax.certificates import older_rules
from skipjax.certificates.basis import basis_of, spelt_out
from skipjax.certificates.claim import RESTORE, examples_digest
from skipjax.certificates.fixed import terms_of, variables_of
from skipjax.certificates.folder import PAGE, RECORD, read
from skipjax.certificates.network import BlueprintNetwork
from skipjax.certificates.record import FORMAT, FixedTerms, Json, Record
from skipjax.data import Encoding
from skipjax.errors import SkipjaxError
from skipjax.prediction import Predictor
from skipjax.store import DamagedError


@dataclass(frozen=True)
class CertifiedNetwork:
    """A network with its `certificate` and its weights, `variables`. Its `predictor` gives class names, and exports."""

    certificate: NetworkCertificate
    variables: dict[str, Any]
    predictor: Predictor

    def predict(self, inputs: Any) -> jax.Array:
        """Apply the network.

        Args:
            inputs: raw rows or images, as `Predictor.predict` takes them, or an array as the study's data holds them.

        Returns:
            The logits, with a column for each of `predictor.encoding.names`.
        """
        return jnp.asarray(self.predictor.outputs(inputs)[0])


def _only(code: str | None) -> user_code.Loader:
    def load(name: str) -> user_code.Loaded:
        if name not in (code or "").split(","):
            raise SkipjaxError(
                f"this network uses the code {name!r}, and no code is run on a folder's word; if you trust it, work in "
                "its folder and name it with --code, with commas between several"
            )
        return user_code.load(name, Path.cwd())

    return load


def _open(folder: Path) -> tuple[Record, FixedTerms, Json]:
    """The record, its terms and certificate.json as stored, once the files match their checksums."""
    if not (folder / RECORD).is_file():
        raise SkipjaxError(f"{folder} has no {RECORD}; name the folder that `skipjax certify` wrote")
    try:
        record, stored = read(folder)
    except DamagedError as error:
        raise SkipjaxError(f"in {folder}, {error}; {RESTORE}") from None
    if not isinstance(record.terms, FixedTerms):
        raise SkipjaxError(f"{folder} certifies a stochastic classifier, which has no one network; run its study again")
    return record, record.terms, stored


def _certified(
    certificate: NetworkCertificate, network: BlueprintNetwork, variables: Json, encoding: Json
) -> CertifiedNetwork:
    """Formats 1 and 2 hold no `encoding`, and their networks take arrays and images."""
    blueprint = network.blueprint
    numbered = {"task": "classification", "names": list(map(str, range(blueprint.classes)))}
    certified = blueprint.model_dump(include={"input_shape", "mean", "std", "vocabulary"})
    whole = Encoding.from_json(numbered | encoding | certified)
    predictor = Predictor(network.model, {"certified": variables}, whole, "the certified network")
    return CertifiedNetwork(certificate, variables, predictor)


def load_certified(folder: str | Path, *, code: str | None = None) -> CertifiedNetwork:
    """Load the network in a certificate's folder. Its files are checked, and its bound is not.

    Args:
        folder: one that `skipjax certify` wrote.
        code: "module:name" of the network's own code. A network that has any is built only if you name it here.

    Returns:
        The network, ready to predict, with its certificate.
    """
    folder = Path(folder)
    record, terms, _ = _open(folder)
    network = BlueprintNetwork(terms.claim.network, _only(code))
    certificate = terms.certificate
    if record.format < FORMAT:
        certificate = older_rules.with_design_charge(terms, folder)
        older_rules.warn_if_corrected(record.bound, certificate, folder)
    return _certified(certificate, network, variables_of(terms.claim, network, record.weights), record.about.encoding)


def _check_terms(stated: Json, true: FixedTerms) -> None:
    in_words = {"vacuous": true.certificate.vacuous, "statement": true.certificate.statement}
    for name, value in (true.numbers() | in_words).items():
        said = stated.get(name)
        is_close = isinstance(value, float) and isinstance(said, float) and math.isclose(said, value, rel_tol=1e-9)
        if said != value and not is_close:
            raise SkipjaxError(f"the certificate is false: its {name} is {said!r}, and should be {value!r}; {RESTORE}")


def _check_encoding(stated: Json, true: Encoding) -> None:
    """`load_certified` reads new inputs by the stored one."""

    def reading(encoding: Encoding) -> tuple[Any, ...]:
        columns = [(column.name, column.values, column.fill) for column in encoding.columns if column.is_input]
        return encoding.names, encoding.offset, columns

    if stated and reading(Encoding.from_json(stated)) != reading(true):
        raise SkipjaxError(f"the encoding in {RECORD} has other classes or columns than the data gives; {RESTORE}")


def _check_page(page: Path, true: NetworkCertificate) -> None:
    """The page is what most people read, and it has no checksum."""
    text = Markup(page.read_text(encoding="utf-8", errors="replace")).striptags()
    for sentence in (true.statement, f"The bound is {percent_up(true.bound)}."):
        if sentence not in text:
            raise SkipjaxError(f"{page} does not state what is certified, which is: {sentence} Delete that page")


def verify(folder: str | Path, *, data: str | Path | None = None, code: str | None = None) -> CertifiedNetwork:
    """Compute every term of a certificate again, from its network and the data.

    Args:
        folder: one that `skipjax certify` wrote.
        data: where the examples lie, if not where the certificate says.
        code: "module:name" of the network's own code. A network that has any is built only if you name it here.

    Returns:
        The network, ready to predict, with its certificate.

    Raises:
        SkipjaxError: a file, the examples, any term or the statement differs.
    """
    folder = Path(folder)
    record, stated, stored = _open(folder)
    claim = stated.claim
    is_older = record.format < FORMAT
    network = BlueprintNetwork(claim.network, _only(code))
    variables = variables_of(claim, network, record.weights)
    spec = claim.data_at(folder, data)
    examples = spelt_out(spec.load(_only(code)))
    problem = list(examples.train.x.shape[1:]), examples.classes, examples.vocabulary
    claimed = claim.network.input_shape, claim.network.classes, claim.network.vocabulary
    if examples_digest(examples) != claim.examples_sha256 or problem != claimed:
        raise SkipjaxError(
            f"these are not the certified examples ({examples.description}); name those with --data"
            + (older_rules.OTHER_EXAMPLES if is_older else "")
        )
    basis = basis_of(claim.network.name, spec, examples, claim.split)
    terms_on = functools.partial(terms_of, claim, network, record.weights, examples)
    true = terms_on(basis)
    as_issued = older_rules.as_issued(true, basis, terms_on) if is_older else true
    _check_terms(stated.numbers() | stored, as_issued)
    if (folder / PAGE).exists():
        _check_page(folder / PAGE, as_issued.certificate)
    encoding = Encoding.of(examples)
    _check_encoding(record.about.encoding, encoding)
    older_rules.warn_if_corrected(record.bound, true.certificate, folder)
    return _certified(true.certificate, network, variables, encoding.as_json())
