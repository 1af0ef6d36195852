"""Studies: every topology and setting, over several seeds, stored so that nothing is trained twice."""

from skipjax.certificates.certifying import certify_study
from skipjax.certificates.held_out import certify_run
from skipjax.certificates.study import CertificateStudy
from skipjax.certificates.verifying import CertifiedNetwork, load_certified, verify
from skipjax.store.results import Results
from skipjax.sweep.planning.study import Study
from skipjax.sweep.running import search, sweep

__all__ = [
    "CertificateStudy",
    "CertifiedNetwork",
    "Results",
    "Study",
    "certify_run",
    "certify_study",
    "load_certified",
    "search",
    "sweep",
    "verify",
]
