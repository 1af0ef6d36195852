"""Studies: every topology and setting, over several seeds, stored so that nothing is trained twice."""

from skipjax.store.results import Results
from skipjax.studies.certificate_study import CertificateStudy
from skipjax.studies.certifying import certify_study
from skipjax.studies.held_out import certify_run
from skipjax.studies.searching import search
from skipjax.studies.session import sweep
from skipjax.studies.study import Study
from skipjax.studies.verifying import CertifiedNetwork, load_certified, verify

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
