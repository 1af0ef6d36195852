"""Certificates: upper bounds on a classifier's error on new inputs.

`docs/guides/certificates.md` says which one to use.
"""

from skipjax.bounds.certificate import MAX_DRAWS, Certificate, Prior, certify, percent_up
from skipjax.bounds.compressed import certify_compressed, decompress, errors_and_near_ties
from skipjax.bounds.compressing import compress
from skipjax.bounds.description import description_bits
from skipjax.bounds.families import FAMILIES
from skipjax.bounds.fitting import Fit, fit_posterior
from skipjax.bounds.fixed import (
    NetworkCertificate,
    certify_disagreement,
    certify_held_out,
    held_out_certificate,
)
from skipjax.bounds.inequalities import (
    FEWEST_EXAMPLES,
    FORMS,
    check_odds,
    compression_bound,
    held_out_bound,
    kl_inverse,
    pac_bayes_bound,
)
from skipjax.bounds.risk import Apply, count_errors
from skipjax.bounds.shift import Sketch

__all__ = [
    "Certificate",
    "Fit",
    "NetworkCertificate",
    "Prior",
    "certify",
    "certify_compressed",
    "certify_disagreement",
    "certify_held_out",
    "compress",
    "decompress",
    "fit_posterior",
    "held_out_bound",
    "kl_inverse",
    "pac_bayes_bound",
]
# For skipjax's other packages only.
__all__ += [
    "FAMILIES",
    "FEWEST_EXAMPLES",
    "FORMS",
    "MAX_DRAWS",
    "Apply",
    "Sketch",
    "check_odds",
    "compression_bound",
    "count_errors",
    "description_bits",
    "errors_and_near_ties",
    "held_out_certificate",
    "percent_up",
]
