"""Certificates: upper bounds on a classifier's error on new inputs.

`docs/guides/certificates.md` says which one to use.
"""

from skipjax.bounds.certificate import Certificate, Prior, certify
from skipjax.bounds.compressing import compress
from skipjax.bounds.fitting import Fit, fit_posterior
from skipjax.bounds.fixed import (
    NetworkCertificate,
    certify_compressed,
    certify_disagreement,
    certify_held_out,
    decompress,
)
from skipjax.bounds.inequalities import held_out_bound, kl_inverse, pac_bayes_bound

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
