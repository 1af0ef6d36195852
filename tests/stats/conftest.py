import pytest
import scipy.linalg  # noqa: F401 (SciPy's own BLAS must be loaded to be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On small matrices, BLAS's threads spend their time waiting for the cores that other tests are using."""
    with threadpool_limits(1, "blas"):
        yield
