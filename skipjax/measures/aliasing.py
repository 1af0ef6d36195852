"""Whether two trees are views of one PyTorch model.

`state_dict()`, `detach()` and `numpy()` copy nothing, and PyTorch trains in place. A "snapshot" that was taken with
them therefore always equals the trained weights.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from skipjax.layers import is_a


def _is_pytorchs(array: Any) -> bool:
    """Whether it is a tensor, or a NumPy view of one."""
    while isinstance(array, np.ndarray):
        array = array.base
    return is_a(array, "torch", "Tensor")


def _address(array: Any) -> int:
    """Where an array's values begin in memory. 0 if that is unknown, as for a tracer or an array in a file."""
    if is_a(array, "torch", "Tensor"):
        return array.data_ptr() if str(array.layout) == "torch.strided" else 0
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and len(array.devices()) == 1:
        return array.unsafe_buffer_pointer()
    return 0


def shares_memory(trainable: Sequence[Any], others: Iterable[Any]) -> bool:
    """Whether `others` hold the memory of all the `trainable` tensors, or of one that takes gradients.

    A model may share its frozen layers with another.
    """
    if not any(map(_is_pytorchs, trainable)):
        return False
    addresses = set(map(_address, others)) - {0}
    shared = [array for array in trainable if _address(array) in addresses]
    return len(shared) == len(trainable) or any(getattr(array, "requires_grad", False) for array in shared)
