"""Certificates of format 2, which counted copies as examples and paid nothing for a network's design."""

import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from skipjax.bounds import NetworkCertificate, compression_bound, percent_up
from skipjax.certificates.basis import Basis
from skipjax.certificates.design import design_bits
from skipjax.certificates.record import FixedTerms

logger = logging.getLogger("skipjax")
OTHER_EXAMPLES = (
    ". An earlier skipjax made this certificate: it needs the rows in their order then, and is false if it let copies "
    "or identifiers cross the split; if so, certify again"
)


def with_design_charge(terms: FixedTerms, folder: Path) -> NetworkCertificate:
    """The correction that can be made without the data."""
    claim, stated = terms.claim, terms.certificate
    extra = design_bits(claim.network.name, claim.data_at(folder), None, claim.split)
    if not extra:
        return stated
    bound = compression_bound(stated.errors, stated.examples, stated.delta, stated.bits + extra)
    return dataclasses.replace(stated, bound=bound, bits=stated.bits + extra, design_bits=extra)


def as_issued(today: FixedTerms, basis: Basis, terms_on: Callable[[Basis], FixedTerms]) -> FixedTerms:
    """The terms that the older rules give, and that a true record of that format therefore holds."""
    if basis.set_aside or basis.extra_bits or basis.grouped or basis.stratified:
        return terms_on(Basis(np.ones_like(basis.counted)))
    return today


def warn_if_corrected(stated: float, corrected: NetworkCertificate, folder: Path) -> None:
    if not math.isclose(stated, corrected.bound, rel_tol=1e-9):
        logger.warning(
            f"{folder} states a bound of {percent_up(stated)}, by older rules that counted copies or did not pay for "
            f"the network's design; the bound that holds is {percent_up(corrected.bound)}. Run its `skipjax certify` "
            "again to store that"
        )
