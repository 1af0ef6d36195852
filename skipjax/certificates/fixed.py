"""The terms of one fixed network's certificate, from its claim, its weights and the data."""

import dataclasses
from typing import Any

import jax

from skipjax.bounds import certify_compressed, decompress, errors_and_near_ties, held_out_certificate
from skipjax.certificates.basis import Basis
from skipjax.certificates.claim import RESTORE, Claim
from skipjax.certificates.network import BlueprintNetwork
from skipjax.certificates.record import FixedTerms
from skipjax.data import Dataset
from skipjax.errors import SkipjaxError
from skipjax.store import arrays_in


def variables_of(claim: Claim, network: BlueprintNetwork, weights: bytes) -> dict[str, Any]:
    if claim.method == "compression":
        return {"params": decompress(weights, network.shapes["params"]), **network.untrained_state}
    variables = arrays_in(weights)
    if [leaf.shape for leaf in jax.tree.leaves(variables)] != [leaf.shape for leaf in jax.tree.leaves(network.shapes)]:
        raise SkipjaxError(f"the certificate's weights do not fit its model; {RESTORE}")
    return variables


def terms_of(claim: Claim, network: BlueprintNetwork, weights: bytes, data: Dataset, basis: Basis) -> FixedTerms:
    variables = variables_of(claim, network, weights)
    if claim.method == "compression":
        certificate = certify_compressed(
            network.from_params,
            weights,
            network.shapes["params"],
            data.train.take(basis.counted),
            delta=claim.delta,
            attempts=claim.attempts,
            extra_bits=claim.description_bits + basis.extra_bits,
            repeats="independent",
        )
        test_error = errors_and_near_ties(network.logits, variables, data.test).errors / len(data.test.y)
        terms = FixedTerms(claim, certificate, test_error, 8 * len(weights), claim.description_bits + basis.fill_bits)
    else:
        counted = data.test.take(basis.counted)
        errors, sketch = errors_and_near_ties(network.logits, variables, counted)
        certificate = held_out_certificate(errors, counted.y, claim.delta, claim.attempts, basis.extra_bits)
        terms = FixedTerms(claim, dataclasses.replace(certificate, sketch=sketch), errors / len(counted.y))
    with_basis = dataclasses.replace(
        terms.certificate,
        set_aside=basis.set_aside,
        grouped=basis.grouped,
        stratified=basis.stratified,
        design_bits=basis.design_bits,
    )
    return dataclasses.replace(terms, certificate=with_basis)
