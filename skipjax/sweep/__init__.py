"""Studies: every topology and setting, over several seeds, stored so that nothing is trained twice."""

from skipjax.store.results import Results
from skipjax.sweep.run import sweep
from skipjax.sweep.study import Study

__all__ = ["Results", "Study", "sweep"]
