"""A stored certificate of one fixed network: what it claims, how its terms follow, and the check of both."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from markupsafe import Markup
from pydantic import Field, PositiveInt

from skipjax._common import user_code
from skipjax._common.defaults import FIRST_EDITION
from skipjax._common.settings import Settings
from skipjax.bounds import NetworkCertificate, certify_compressed, decompress
from skipjax.bounds.certificate import percent_up
from skipjax.bounds.description import description_bits
from skipjax.bounds.fixed import errors_and_near_ties, held_out_certificate
from skipjax.bounds.inequalities import compression_bound
from skipjax.bounds.shift import Sketch
from skipjax.certificates.basis import Basis, basis_of, spelt_out
from skipjax.certificates.design import design_bits
from skipjax.certificates.folder import FIRST_FIXED_FORMAT, FORMAT, PAGE, RECORD
from skipjax.certificates.network import Blueprint, Built
from skipjax.data import Dataset, DataSpec
from skipjax.errors import SkipjaxError
from skipjax.store.files import DamagedError, checked_bytes, read_arrays, read_record

logger = logging.getLogger("skipjax")
WEIGHTS = {"compression": "codeword.bin", "held-out": "network.safetensors"}
# These say what the problem is, and `stratify` is fixed. Every other data setting is a choice, and is charged. The
# three bits that say that a description is a table are never needed, and pay for a choice among eight editions.
_FREE_DATA_SETTINGS = {"name", "path", "test_path", "validation_path", "target", "decimal", "test_size"}
_FREE_DATA_SETTINGS |= {"stratify", "edition"}
_BOUND_SPLITS = {"compression": "train", "held-out": "test"}
_RESTORE = "get a good copy of the folder"


class Claim(Settings):
    """The part of certificate.json from which its terms follow. `data_settings` is a study's [data] table."""

    method: Literal["compression", "held-out"]
    delta: float = Field(gt=0, lt=1)
    attempts: PositiveInt
    network: Blueprint
    data_settings: dict[str, Any]
    examples_sha256: str
    weights_sha256: str

    def data_at(self, folder: Path, path: str | Path | None = None) -> DataSpec:
        """The data's settings, for a certificate that lies in `folder`. `path` is where the examples have moved."""
        settings = {"edition": FIRST_EDITION} | self.data_settings
        paths = {key: str(folder / stored) for key, stored in DataSpec.from_dict(settings).paths.items()}
        spec = DataSpec.from_dict(settings | paths | ({"path": str(path)} if path else {}))
        if self.method == "compression" and spec.edition != FIRST_EDITION and spec.stratify != "none":
            raise SkipjaxError(f"the certificate is false: its training examples are stratified; {_RESTORE}")
        return spec

    @property
    def description_bits(self) -> int:
        chosen = {key: value for key, value in self.data_settings.items() if key not in _FREE_DATA_SETTINGS}
        return description_bits(self.network.choices | chosen)


@dataclass(frozen=True)
class CertifiedNetwork:
    """`predict` gives the logits for a batch of inputs as the study's data holds them, and `variables` the weights."""

    certificate: NetworkCertificate
    variables: dict[str, Any]
    predict: Callable[[Any], jax.Array]


def examples_digest(data: Dataset) -> str:
    """Of the training and test examples, in whatever order a copy of the data keeps them."""
    whole = hashlib.sha256()
    for x, y in (data.train, data.test):
        rows = (hashlib.sha256(b"%d " % label + row.tobytes()).digest() for row, label in zip(x, y, strict=True))
        whole.update(f"{x.dtype} {x.shape}".encode() + b"".join(sorted(rows)))
    return whole.hexdigest()


def _variables(claim: Claim, built: Built, folder: Path) -> dict[str, Any]:
    file = folder / WEIGHTS[claim.method]
    if claim.method == "compression":
        params = decompress(checked_bytes(file, claim.weights_sha256), built.shapes["params"])
        return {"params": params, **built.untrained_state}
    variables = read_arrays(file, claim.weights_sha256)
    if [leaf.shape for leaf in jax.tree.leaves(variables)] != [leaf.shape for leaf in jax.tree.leaves(built.shapes)]:
        raise DamagedError(f"{file.name} does not fit the model")
    return variables


def terms_of(claim: Claim, built: Built, folder: Path, data: Dataset, basis: Basis) -> dict[str, Any]:
    """Every number of the certificate, from the weights in `folder` and the data."""
    variables = _variables(claim, built, folder)
    if claim.method == "compression":
        codeword = checked_bytes(folder / WEIGHTS[claim.method], claim.weights_sha256)
        found = certify_compressed(
            built.from_params,
            codeword,
            built.shapes["params"],
            data.train.take(basis.counted),
            delta=claim.delta,
            attempts=claim.attempts,
            extra_bits=claim.description_bits + basis.extra_bits,
            repeats="independent",
        )
        test_error = errors_and_near_ties(built.logits, variables, data.test).errors / len(data.test.y)
        parts = {"codeword_bits": 8 * len(codeword), "description_bits": claim.description_bits + basis.fill_bits}
    else:
        counted = data.test.take(basis.counted)
        errors, sketch = errors_and_near_ties(built.logits, variables, counted)
        found = held_out_certificate(errors, counted.y, claim.delta, claim.attempts, basis.extra_bits)
        found, test_error, parts = dataclasses.replace(found, sketch=sketch), errors / len(counted.y), {}
    found = dataclasses.replace(
        found,
        set_aside=basis.set_aside,
        grouped=basis.grouped,
        stratified=basis.stratified,
        design_bits=basis.design_bits,
    )
    further = {"test_error": test_error, "vacuous": found.vacuous, "statement": found.statement}
    return dataclasses.asdict(found) | parts | further


def _only(code: str | None) -> user_code.Loader:
    def load(name: str) -> user_code.Loaded:
        if name != code:
            raise SkipjaxError(
                f"this network uses the code {name!r}, and no code is run on a folder's word; if you trust it, work in "
                "its folder and name it with --code"
            )
        return user_code.load(name, Path.cwd())

    return load


def _opened(folder: Path, code: str | None) -> tuple[dict[str, Any], Claim, Built, dict[str, Any]]:
    """The record, its claim, the network and its variables, once the files match their checksums."""
    if (folder / "posteriors").is_dir():
        raise SkipjaxError(f"{folder} certifies a stochastic classifier, which has no one network; run its study again")
    if not (folder / RECORD).is_file():
        raise SkipjaxError(f"{folder} has no {RECORD}; name the folder that `skipjax certify` wrote")
    try:
        record = read_record(folder / RECORD)
        if record.get("format") not in range(FIRST_FIXED_FORMAT, FORMAT + 1):
            raise SkipjaxError(f"{folder} has format {record.get('format')!r}, and not {FORMAT}; upgrade skipjax")
        claim = Claim.from_dict({key: record[key] for key in Claim.model_fields if key in record})
        built = Built(claim.network, _only(code))
        return record, claim, built, _variables(claim, built, folder)
    except DamagedError as error:
        raise SkipjaxError(f"in {folder}, {error}; {_RESTORE}") from None


def _certificate(terms: dict[str, Any]) -> NetworkCertificate:
    fields = dataclasses.fields(NetworkCertificate)
    if missing := [field.name for field in fields if field.name not in terms and field.default is dataclasses.MISSING]:
        raise SkipjaxError(f"{RECORD} lacks {missing[0]!r}; {_RESTORE}")
    try:
        sketch = Sketch(**terms["sketch"]) if terms.get("sketch") else None
    except TypeError:
        raise SkipjaxError(f"the sketch in {RECORD} is damaged; {_RESTORE}") from None
    given: dict[str, Any] = {field.name: terms[field.name] for field in fields if field.name in terms}
    return dataclasses.replace(NetworkCertificate(**given), sketch=sketch)


def _certified(certificate: NetworkCertificate, built: Built, variables: dict[str, Any]) -> CertifiedNetwork:
    logits = jax.jit(built.logits)
    return CertifiedNetwork(certificate, variables, lambda x: logits(variables, np.asarray(x)))


def _warn_if_corrected(stored: float, corrected: NetworkCertificate, folder: Path) -> None:
    if not math.isclose(stored, corrected.bound, rel_tol=1e-9):
        logger.warning(
            f"{folder} states a bound of {percent_up(stored)}, by older rules that counted copies or did not pay for "
            f"the network's design; the bound that holds is {percent_up(corrected.bound)}. Run its `skipjax certify` "
            "again to store that"
        )


def load_certified(folder: str | Path, *, code: str | None = None) -> CertifiedNetwork:
    """Load the network in a certificate's folder. Its files are checked, and its bound is not.

    Args:
        folder: one that `skipjax certify` wrote.
        code: "module:name" of the network's own code. A network that has any is built only if you name it here.

    Returns:
        The network, ready to predict, with its certificate.
    """
    record, claim, built, variables = _opened(Path(folder), code)
    found = _certificate(record)
    if record["format"] < FORMAT:
        # That format paid nothing for a network's design.
        extra = design_bits(claim.network.name, claim.data_at(Path(folder)), None, _BOUND_SPLITS[claim.method])
        bound = (
            compression_bound(found.errors, found.examples, found.delta, found.bits + extra) if extra else found.bound
        )
        found = dataclasses.replace(found, bound=bound, bits=found.bits + extra, design_bits=extra)
        _warn_if_corrected(record["bound"], found, Path(folder))
    return _certified(found, built, variables)


def _check_terms(record: dict[str, Any], terms: dict[str, Any]) -> None:
    """The sketch is no term of the bound, and an older record lacks the terms that came later."""
    later = {field.name for field in dataclasses.fields(NetworkCertificate) if field.default is not dataclasses.MISSING}
    for name, value in terms.items():
        if name == "sketch" or (name in later and record["format"] < FORMAT):
            continue
        said = record.get(name)
        is_close = isinstance(value, float) and isinstance(said, float) and math.isclose(said, value, rel_tol=1e-9)
        if said != value and not is_close:
            raise SkipjaxError(f"the certificate is false: its {name} is {said!r}, and should be {value!r}; {_RESTORE}")


def _check_page(page: Path, terms: dict[str, Any]) -> None:
    """The page is what most people read, and it has no checksum."""
    text = Markup(page.read_text(encoding="utf-8", errors="replace")).striptags()
    for sentence in (terms["statement"], f"The bound is {percent_up(terms['bound'])}."):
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
    record, claim, built, variables = _opened(folder, code)
    spec = claim.data_at(folder, data)
    examples = spelt_out(spec.load())
    problem = list(examples.train.x.shape[1:]), examples.classes, examples.vocabulary
    stated = claim.network.input_shape, claim.network.classes, claim.network.vocabulary
    if examples_digest(examples) != claim.examples_sha256 or problem != stated:
        older = (
            ". An earlier skipjax made this certificate: it needs the rows in their order then, and is false if it let "
            "copies or identifiers cross the split; if so, certify again"
        )
        raise SkipjaxError(
            f"these are not the certified examples ({examples.description}); name those with --data"
            + (older if record["format"] < FORMAT else "")
        )
    basis = basis_of(claim.network.name, spec, examples, _BOUND_SPLITS[claim.method])
    terms = as_issued = terms_of(claim, built, folder, examples, basis)
    if record["format"] < FORMAT and (basis.set_aside or basis.extra_bits or basis.grouped or basis.stratified):
        as_issued = terms_of(claim, built, folder, examples, Basis(np.ones_like(basis.counted)))
    _check_terms(record, as_issued)
    if (folder / PAGE).exists():
        _check_page(folder / PAGE, as_issued)
    found = _certificate(terms)
    _warn_if_corrected(record["bound"], found, folder)
    return _certified(found, built, variables)
