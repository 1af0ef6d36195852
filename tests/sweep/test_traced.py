"""A sweep reads the user's model by tracing it."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from skipjax import measures
from skipjax.store.results import StoredStudy
from skipjax.sweep import Study, sweep


class Misnamed(nn.Module):
    @nn.compact
    def __call__(self, x):
        lookup = self.param("embedding", nn.initializers.normal(1), (5, 2, 3, 3))
        x = jnp.tanh(lax.conv_general_dilated(x, lookup, (1, 1), "VALID", None, None, ("NHWC", "OIHW", "NHWC")))
        return x.reshape(len(x), -1) @ self.param("bias", nn.initializers.normal(1), (2, 5)).T


@pytest.mark.slow
def test_names_do_not_matter(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(16, 3, 3, 2)), np.arange(16) % 2
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=-x, y_test=y)
    settings = {"data": {"path": str(tmp_path / "data.npz")}, "model": {"name": Misnamed()}, "seeds": 1}
    training = {"optimizer": "adamw", "steps": 2, "decorrelation": 1e-3}
    results = sweep(
        Study.from_dict(settings | {"training": training, "pairing": "flow", "tune": False}), tmp_path / "out"
    )
    params = results.weights(results.table.run[0])["params"]
    rhos = [measures.weight_correlation(w) for w in (params["embedding"].transpose(2, 3, 1, 0), params["bias"].T)]
    assert results.table.wc[0] == pytest.approx(np.mean(rhos), rel=1e-5)
    assert StoredStudy(tmp_path / "out").runs[0].measured.layers == ["embedding", "bias"]
    assert "<table" in results._repr_html_()
