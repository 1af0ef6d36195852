"""Studies: every topology and setting, over several seeds, stored so that nothing is trained twice."""

from skipjax.store.results import Results
from skipjax.sweep.certificate_study import CertificateStudy
from skipjax.sweep.certifying import certify_study
from skipjax.sweep.run import sweep
from skipjax.sweep.study import Study

__all__ = ["CertificateStudy", "Results", "Study", "certify_study", "sweep"]
