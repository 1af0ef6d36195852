"""Log-determinants and KL divergences of structured correlation matrices, with their dense twins in `dense`.

Every kernel is jitted, works under `vmap` and `grad`, and computes in its input's precision (at least float32).
"""

from skipjax.linalg import dense
from skipjax.linalg.blocks import Shrunk, all_weights_logdet, block_logdet, cross_logdet, kronecker_sum_logdet, shrink
from skipjax.linalg.core import Result, cholesky_logdet, coupling, within_logdet
from skipjax.linalg.divergences import MatrixNormal, chain_kl, matrix_normal_kl
from skipjax.linalg.recurrences import banded_logdet, homogeneous_logdet, tridiagonal_logdet

__all__ = [
    "MatrixNormal",
    "Result",
    "Shrunk",
    "all_weights_logdet",
    "banded_logdet",
    "block_logdet",
    "chain_kl",
    "cross_logdet",
    "dense",
    "homogeneous_logdet",
    "kronecker_sum_logdet",
    "matrix_normal_kl",
    "shrink",
    "tridiagonal_logdet",
]
# For skipjax's other packages only.
__all__ += ["cholesky_logdet", "coupling", "within_logdet"]
