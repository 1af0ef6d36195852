"""A stored certificate of one fixed network: what it claims, how its terms follow, and the check of both."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from pydantic import Field, PositiveInt

from skipjax import imports
from skipjax.bounds import NetworkCertificate, certify_compressed, decompress
from skipjax.bounds.certificate import percent_up
from skipjax.bounds.description import description_bits
from skipjax.bounds.fixed import errors_and_near_ties, held_out_certificate
from skipjax.data import Dataset, DataSpec
from skipjax.errors import SkipjaxError
from skipjax.settings import Settings
from skipjax.store.files import DamagedError, checked_bytes, read_arrays, read_record
from skipjax.studies.blueprints import Blueprint, Built
from skipjax.studies.certificate_folder import FORMAT, RECORD

WEIGHTS = {"compression": "codeword.bin", "held-out": "network.safetensors"}
# These say what the problem is. Every other data setting is a choice, and is charged.
_FREE_DATA_SETTINGS = {"name", "path", "target", "decimal", "test_size"}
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


def terms_of(claim: Claim, built: Built, folder: Path, data: Dataset) -> dict[str, Any]:
    """Every number of the certificate, from the weights in `folder` and the data."""
    variables = _variables(claim, built, folder)
    test_errors = errors_and_near_ties(built.logits, variables, data.test)
    if claim.method == "compression":
        codeword = checked_bytes(folder / WEIGHTS[claim.method], claim.weights_sha256)
        paid: dict[str, Any] = {"delta": claim.delta, "attempts": claim.attempts, "extra_bits": claim.description_bits}
        found = certify_compressed(built.from_params, codeword, built.shapes["params"], data.train, **paid)
        parts = {"codeword_bits": 8 * len(codeword), "description_bits": claim.description_bits}
    else:
        found, parts = held_out_certificate(test_errors, data.test.y, claim.delta, claim.attempts), {}
    further = {"test_error": test_errors / len(data.test.y), "vacuous": found.vacuous, "statement": found.statement}
    return dataclasses.asdict(found) | parts | further


def _only(code: str | None) -> imports.Loader:
    def load(name: str) -> imports.Loaded:
        if name != code:
            raise SkipjaxError(
                f"this network uses the code {name!r}, and no code is run on a folder's word; if you trust it, work in "
                "its folder and name it with --code"
            )
        return imports.load(name, Path.cwd())

    return load


def _opened(folder: Path, code: str | None) -> tuple[dict[str, Any], Claim, Built, dict[str, Any]]:
    """The record, its claim, the network and its variables, once the files match their checksums."""
    if (folder / "posteriors").is_dir():
        raise SkipjaxError(f"{folder} certifies a stochastic classifier, which has no one network; run its study again")
    if not (folder / RECORD).is_file():
        raise SkipjaxError(f"{folder} has no {RECORD}; name the folder that `skipjax certify` wrote")
    try:
        record = read_record(folder / RECORD)
        if record.get("format") != FORMAT:
            raise SkipjaxError(f"{folder} has format {record.get('format')!r}, and not {FORMAT}; upgrade skipjax")
        claim = Claim.from_dict({key: record[key] for key in Claim.model_fields if key in record})
        built = Built(claim.network, _only(code))
        return record, claim, built, _variables(claim, built, folder)
    except DamagedError as error:
        raise SkipjaxError(f"in {folder}, {error}; {_RESTORE}") from None


def _certified(terms: dict[str, Any], built: Built, variables: dict[str, Any]) -> CertifiedNetwork:
    names = [field.name for field in dataclasses.fields(NetworkCertificate)]
    if missing := [name for name in names if name not in terms]:
        raise SkipjaxError(f"{RECORD} lacks {missing[0]!r}; {_RESTORE}")
    certificate, logits = NetworkCertificate(**{name: terms[name] for name in names}), jax.jit(built.logits)
    return CertifiedNetwork(certificate, variables, lambda x: logits(variables, np.asarray(x)))


def load_certified(folder: str | Path, *, code: str | None = None) -> CertifiedNetwork:
    """Load the network in a certificate's folder. Its files are checked, and its bound is not.

    Args:
        folder: one that `skipjax certify` wrote.
        code: "module:name" of the network's own code. A network that has any is built only if you name it here.

    Returns:
        The network, ready to predict, with its certificate.
    """
    record, _, built, variables = _opened(Path(folder), code)
    return _certified(record, built, variables)


def verify(folder: str | Path, *, data: str | Path | None = None, code: str | None = None) -> CertifiedNetwork:
    """Compute every term of a certificate again, from its network and the data.

    Args:
        folder: one that `skipjax certify` wrote.
        data: where the examples lie, if not where the certificate says.
        code: "module:name" of the network's own code. A network that has any is built only if you name it here.

    Returns:
        The network, ready to predict, with its certificate.

    Raises:
        SkipjaxError: a file, the examples or any term differs.
    """
    folder = Path(folder)
    record, claim, built, variables = _opened(folder, code)
    spec = DataSpec.from_dict(claim.data_settings)
    path = data or (spec.path and folder / spec.path)
    examples = DataSpec.from_dict(claim.data_settings | ({"path": str(path)} if path else {})).load()
    problem = list(examples.train.x.shape[1:]), examples.classes, examples.vocabulary
    stated = claim.network.input_shape, claim.network.classes, claim.network.vocabulary
    if examples_digest(examples) != claim.examples_sha256 or problem != stated:
        raise SkipjaxError(f"these are not the certified examples ({examples.description}); name those with --data")
    terms = terms_of(claim, built, folder, examples)
    for name, value in terms.items():
        said = record.get(name)
        if name == "statement":
            agrees = f"at most {percent_up(terms['bound'])} " in str(said)
        elif isinstance(value, float):
            agrees = isinstance(said, float) and math.isclose(said, value, rel_tol=1e-9)
        else:
            agrees = said == value
        if not agrees:
            raise SkipjaxError(f"the certificate is false: its {name} is {said!r}, and should be {value!r}; {_RESTORE}")
    return _certified(terms, built, variables)
