"""Studies: every topology and setting, over several seeds, stored so that nothing is trained twice."""

from skipjax.certificates import CertificateStudy, CertifiedNetwork, certify_run, certify_study, load_certified, verify
from skipjax.sweep.execution.forecast import first_signals, forecast
from skipjax.sweep.execution.jobs import Requests
from skipjax.sweep.execution.slurm import require_slurm, submit
from skipjax.sweep.planning.measuring import ALL
from skipjax.sweep.planning.study import SearchSpec, Study
from skipjax.sweep.results import Results
from skipjax.sweep.running import search, sweep, write_report
from skipjax.sweep.searching import Search
from skipjax.sweep.sweeping import Sweep
from skipjax.sweep.zoo import BUILT_IN, Zoo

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
# For skipjax's other packages only.
__all__ += [
    "ALL",
    "BUILT_IN",
    "Requests",
    "Search",
    "SearchSpec",
    "Sweep",
    "Zoo",
    "first_signals",
    "forecast",
    "require_slurm",
    "submit",
    "write_report",
]
