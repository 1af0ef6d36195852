"""A compression study: for each topology, train for a short codeword and certify what it decodes to."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from skipjax._common.progress import OnProgress, part
from skipjax._common.user_code import Loader
from skipjax.bounds import Apply, NetworkCertificate, compress
from skipjax.certificates.basis import Basis
from skipjax.certificates.claim import Claim, examples_digest, portable
from skipjax.certificates.fixed import terms_of
from skipjax.certificates.network import BlueprintNetwork, blueprint_of
from skipjax.certificates.record import FORMAT, About, Record
from skipjax.certificates.study import CertificateStudy
from skipjax.data import Dataset, Split, moments
from skipjax.errors import SkipjaxError
from skipjax.models import Architecture, BatchNorm, CompactCNN, fixed_features
from skipjax.regularizers import decorrelation_penalty
from skipjax.studies import located
from skipjax.training import Recipe, Task, refuse_untrainable

_MOST_SCALED_APART = 256
_IMAGES_PER_PASS = 100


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


def _frozen_statistics(call: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any, context: Any) -> Any:
    """Batch norm stays in evaluation mode, in which the certified network runs."""
    is_norm = isinstance(context.module, BatchNorm) and context.method_name == "__call__"
    return call(arguments[0], False) if is_norm else call(*arguments, **keywords)


def _for_training(network: BlueprintNetwork, x: np.ndarray) -> tuple[Apply, np.ndarray]:
    """The same classifier and inputs, in the form that is quickest to train."""
    model = network.model
    if isinstance(model, CompactCNN):
        features = jax.jit(lambda x: fixed_features(network.scaled(x, jnp.float32)))
        parts = [features(x[start : start + _IMAGES_PER_PASS]) for start in range(0, len(x), _IMAGES_PER_PASS)]
        rest = model.clone(prepared=True)
        state = network.untrained_state
        return lambda params, x: jnp.asarray(rest.apply({"params": params, **state}, x)), np.concatenate(parts)
    if network.is_own or getattr(model, "dropout", False):
        return network.from_params, x

    def with_fast_gradients(params: Any, x: jax.Array) -> jax.Array:
        with nn.intercept_methods(_frozen_statistics):
            variables = {"params": params, **network.untrained_state}
            return jnp.asarray(model.apply(variables, network.scaled(x, jnp.float32), train=True))

    return with_fast_gradients, x


def codeword_of(
    study: CertificateStudy, network: BlueprintNetwork, examples: Split, on_progress: OnProgress | None = None
) -> bytes:
    spec = study.compression
    apply, x = _for_training(network, examples.x)

    def penalty(params: Any) -> jax.Array:
        variables = {"params": params, **network.untrained_state}
        return spec.decorrelation * decorrelation_penalty(variables, layout=network.layers)

    return compress(
        apply,
        jax.jit(network.initial_variables)(jnp.uint32(study.seed))["params"],
        (x, examples.y),
        steps=spec.steps,
        batch_size=spec.batch_size,
        learning_rate=spec.rate,
        pressure=spec.pressure,
        penalty=penalty if spec.decorrelation else None,
        seed=study.seed,
        on_progress=on_progress,
    )


def _is_current(record: Record, basis: Basis) -> bool:
    """Whether it counts and charges as today's rules do. If not, its codeword is certified again."""
    found = record.terms.certificate
    assert isinstance(found, NetworkCertificate)
    stated = (record.format, found.set_aside, found.grouped, found.design_bits)
    return stated == (FORMAT, basis.set_aside, basis.grouped, basis.design_bits)


class CompressionMethod:
    """Making one refuses a network that cannot be compressed, before any is trained."""

    def __init__(
        self, study: CertificateStudy, data: Dataset, basis: Basis, architecture: Architecture, load: Loader
    ) -> None:
        self._study = study
        self._data = data
        self._basis = basis
        scaled = coarsely_scaled(data)
        self._networks = {
            topology.label: BlueprintNetwork(blueprint_of(study.model, architecture, topology, scaled), load)
            for topology in architecture.topologies(study.topologies)
        }
        for network in self._networks.values():
            network.refuse_too_large()
        refuse_untrainable(Task(next(iter(self._networks.values())).model, data, Recipe(), load))

    def issue(self, stored: list[Record | None], about: About, on_progress: OnProgress) -> Iterator[Record]:
        """A certificate for each topology."""
        study, data, basis = self._study, self._data, self._basis
        for index, ((label, network), record) in enumerate(zip(self._networks.items(), stored, strict=True)):
            if record and _is_current(record, basis):
                yield dataclasses.replace(record, about=about)
                continue
            show = part(on_progress, index, len(stored))
            codeword = record.weights if record else codeword_of(study, network, data.train.take(basis.counted), show)
            claim = Claim(
                method="compression",
                delta=study.delta,
                attempts=study.attempts,
                network=network.blueprint,
                data_settings=portable(located(study, study.data), Path.cwd()),
                examples_sha256=examples_digest(data),
            )
            yield Record(about, label, terms_of(claim, network, codeword, data, basis), codeword)
