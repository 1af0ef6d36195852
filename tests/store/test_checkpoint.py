import numpy as np
import pytest

from skipjax.store.checkpoint import BatchCheckpoint, named_leaves
from skipjax.store.files import DamagedError

A, B = np.zeros((2, 3)), np.ones((2, 3))


def test_arrays_are_found_by_name_whatever_else_the_state_holds():
    saved = BatchCheckpoint(1, named_leaves({"a": A, "b": {"x/y": B}}), {}, [])
    np.testing.assert_array_equal(saved.restore({"b": {"x/y": A}})["b"]["x/y"], B)
    for other in ({"c": A}, {"a": np.zeros((2, 4))}):
        with pytest.raises(DamagedError, match="no array that fits"):
            saved.restore(other)
