"""A compression study: for each topology, train for a short codeword and certify what it decodes to."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from skipjax._common.user_code import Loader
from skipjax.bounds import compress
from skipjax.bounds.risk import Apply, Progress
from skipjax.certificates.basis import Basis
from skipjax.certificates.folder import FORMAT, RECORD
from skipjax.certificates.issuing import portable, publish, record_of
from skipjax.certificates.network import Built, blueprint_of
from skipjax.certificates.study import CertificateStudy
from skipjax.certificates.verifying import WEIGHTS, Claim, examples_digest
from skipjax.data.dataset import Dataset
from skipjax.data.features import moments
from skipjax.errors import SkipjaxError
from skipjax.models import Architecture, BatchNorm, CompactCNN, fixed_features
from skipjax.regularizers import decorrelation_penalty
from skipjax.store.files import DamagedError, checked_bytes, digest, read_record, write_bytes
from skipjax.studies.study_file import located
from skipjax.training.checks import checked

_CODEWORD = WEIGHTS["compression"]
_MOST_SCALED_APART, _IMAGES_PER_PASS = 256, 100
_SUMMARY = ("topology", "bound", "vacuous", "errors", "examples", "bits", "test_error")


def coarsely_scaled(data: Dataset) -> Dataset:
    """Scaling is paid for in bits, so a deviation becomes a power of 2 and a mean a multiple of half of that.

    Bytes, such as pixels, share one pair of numbers, and so do more than 256 features.
    """
    if data.offset is not None:
        raise SkipjaxError(
            f"feature {np.flatnonzero(data.offset)[0]} is too far from 0 for float32, and a compression certificate "
            "may not take its origin from the examples; subtract a round number from it"
        )
    if data.vocabulary:
        return data
    x = data.train.x
    mean, std = moments(x.reshape(-1, 1) if x.dtype == np.uint8 or x.shape[-1] > _MOST_SCALED_APART else x)
    std = np.ldexp(1.0, np.rint(np.log2(std)).astype(int))
    return dataclasses.replace(data, mean=np.rint(2 * mean / std) * std / 2 + 0.0, std=std)


def networks_to_compress(
    study: CertificateStudy, data: Dataset, architecture: Architecture, load: Loader
) -> dict[str, Built]:
    """Each topology's network by its label. One that cannot be compressed is refused here, before any is trained."""
    scaled, networks = coarsely_scaled(data), {}
    for topology in architecture.topologies(study.topologies):
        networks[topology.label] = built = Built(blueprint_of(study.model, architecture, topology, scaled), load)
        built.refuse_too_large()
    checked(dataclasses.replace(next(iter(networks.values())).task, data=data))
    return networks


def _frozen_statistics(call: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any, context: Any) -> Any:
    """Batch norm stays in evaluation mode, in which the certified network runs."""
    is_norm = isinstance(context.module, BatchNorm) and context.method_name == "__call__"
    return call(arguments[0], False) if is_norm else call(*arguments, **keywords)


def _for_training(built: Built, x: np.ndarray) -> tuple[Apply, np.ndarray]:
    """The same classifier and inputs, in the form that is quickest to train."""
    model = built.task.model
    if isinstance(model, CompactCNN):
        features = jax.jit(lambda x: fixed_features(built.scaled(x, jnp.float32)))
        parts = [features(x[start : start + _IMAGES_PER_PASS]) for start in range(0, len(x), _IMAGES_PER_PASS)]
        rest, state = model.clone(prepared=True), built.untrained_state
        return lambda params, x: jnp.asarray(rest.apply({"params": params, **state}, x)), np.concatenate(parts)
    if built.task.is_own or getattr(model, "dropout", False):
        return built.from_params, x

    def with_fast_gradients(params: Any, x: jax.Array) -> jax.Array:
        with nn.intercept_methods(_frozen_statistics):
            variables = {"params": params, **built.untrained_state}
            return jnp.asarray(model.apply(variables, built.scaled(x, jnp.float32), train=True))

    return with_fast_gradients, x


def codeword_of(study: CertificateStudy, built: Built, data: Dataset, progress: Progress | None = None) -> bytes:
    spec, (apply, x) = study.compression, _for_training(built, data.train.x)

    def penalty(params: Any) -> jax.Array:
        variables = {"params": params, **built.untrained_state}
        return spec.decorrelation * decorrelation_penalty(variables, layout=built.task.layers)

    return compress(
        apply,
        jax.jit(built.task.initial_variables)(jnp.uint32(study.seed))["params"],
        (x, data.train.y),
        steps=spec.steps,
        batch_size=spec.batch_size,
        learning_rate=spec.rate,
        pressure=spec.pressure,
        penalty=penalty if spec.decorrelation else None,
        seed=study.seed,
        progress=progress,
    )


def _stored(folder: Path) -> tuple[dict[str, Any], bytes] | None:
    """A finished certificate's record and codeword, unless either is missing or damaged."""
    try:
        record = read_record(folder / RECORD)
        return record, checked_bytes(folder / _CODEWORD, record["weights_sha256"])
    except DamagedError:
        return None


def _is_current(record: dict[str, Any], basis: Basis) -> bool:
    """Whether it counts and charges as today's rules do. If not, its codeword is certified again."""
    terms = {"format": FORMAT, "set_aside": basis.set_aside, "grouped": basis.grouped, "design_bits": basis.design_bits}
    return all(record.get(name) == value for name, value in terms.items())


def certify_codewords(
    study: CertificateStudy, data: Dataset, basis: Basis, networks: dict[str, Built], out: Path, progress: Progress
) -> dict[str, Any]:
    """`out` gets the tightest certificate. With several topologies, each also has a folder of its own inside it."""
    source, records = located(study, study.data), {}
    counted = dataclasses.replace(data, train=data.train.take(basis.counted))
    written = study.model_dump(mode="json", exclude_unset=True, exclude={"data"})

    def staged(number: int, stage: str, done: int, steps: int) -> None:
        progress(f"{number + 1}/{len(networks)} {stage}" if len(networks) > 1 else stage, done, steps)

    for number, (label, built) in enumerate(networks.items()):
        folder = out / "topologies" / str(number) if len(networks) > 1 else out
        record, codeword = _stored(folder) or ({}, b"")
        if not _is_current(record, basis):
            codeword = codeword or codeword_of(study, built, counted, functools.partial(staged, number))
            folder.mkdir(parents=True, exist_ok=True)
            write_bytes(folder / _CODEWORD, codeword)
            staged(number, "counting errors", 0, 1)
            claim = Claim(
                method="compression",
                delta=study.delta,
                attempts=study.compression.tried,
                network=built.blueprint,
                data_settings=portable(source, folder),
                examples_sha256=examples_digest(data),
                weights_sha256=digest(codeword),
            )
            record = record_of(
                claim, built, folder, data, basis, {"name": study.name, "topology": label, "study": written}
            )
            publish(record, folder)
        records[folder] = record
    tightest = min(records, key=lambda folder: records[folder]["bound"])
    write_bytes(out / _CODEWORD, (tightest / _CODEWORD).read_bytes())
    rows = [
        {key: record[key] for key in _SUMMARY} | {"folder": folder.relative_to(out).as_posix()}
        for folder, record in records.items()
    ]
    return publish(records[tightest] | {"data_settings": portable(source, out), "certificates": rows}, out)
