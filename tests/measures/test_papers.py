import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skipjax import measures
from skipjax.errors import SkipjaxError

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def case(name):
    stored = np.load(CASES / f"{name}.npz")
    return [
        {f"layer_{i}": {"kernel": stored[f"{when}/layer_{i}/kernel"]} for i in range(5)} for when in ("final", "init")
    ]


@pytest.mark.parametrize("pairing", ["inputs", "flow"])
@pytest.mark.parametrize("name", ["trained_mlp", "small_cnn"])
def test_values_equal_the_float64_ones(name, pairing):
    final, init = case(name)
    expected = dict(EXPECTED[name][pairing])
    np.testing.assert_allclose(measures.correlation_matrix(final, pairing), expected.pop("R"), rtol=1e-5)
    expected["parameters"] = sum(layer["kernel"].size for layer in final.values())
    found = {key: float(value) for key, value in measures.evaluate(final, init, pairing).items()}
    assert found == pytest.approx(expected, rel=1e-4)
