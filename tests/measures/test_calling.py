"""Networks that are no JAX function of a pytree: PyTorch and NNX modules, and plain functions."""

import copy

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from skipjax import measures, posterior
from skipjax.errors import SkipjaxError

NORMAL = np.random.default_rng(0).standard_normal
X, NEW, KERNEL = (np.float32(NORMAL(shape)) for shape in ((12, 4, 4, 2), (12, 4, 4, 2), (32, 3)))
Y = np.arange(12) % 3
CALLING = ["margin", "shift_response", "remix_loss", "confidence_drop", "disagreement", "temperature"]


def linear(params, x):
    return x.reshape(len(x), -1) @ params["kernel"]


@pytest.fixture(scope="module")
def expected():
    data = {"batches": [(X, Y)], "unlabelled": [NEW], "test": [(NEW, Y)]}
    return measures.compute(CALLING, {"kernel": KERNEL}, apply=linear, peers=[{"kernel": abs(KERNEL)}], **data)


def test_a_pytorch_module_in_training_mode(expected, caplog):
    torch = pytest.importorskip("torch")

    def module(kernel):
        model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Flatten(), torch.nn.Linear(32, 3, bias=False))
        model[2].weight.data = torch.tensor(kernel.reshape(4, 4, 2, 3).transpose(3, 2, 0, 1).reshape(3, 32))
        return model

    model, (x, new), y = module(KERNEL), (torch.tensor(a).permute(0, 3, 1, 2) for a in (X, NEW)), torch.tensor(Y)
    data = {"batches": [(x, y)], "unlabelled": [new], "test": [(new, y)]}
    found = measures.compute([*CALLING, "hessian_trace"], model, peers=[module(abs(KERNEL))], **data)
    assert np.isnan(found.pop("hessian_trace")) and "hessian_trace needs a network written in JAX" in caplog.text
    assert found == pytest.approx(expected, rel=1e-3)
    assert model.training and "training mode" in caplog.text


def torch_linear(torch):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(32, 3, bias=False))
    model[1].weight.data = torch.tensor(KERNEL.T)
    return model


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_shuffling_data_loader_with_a_short_last_batch(library):
    torch = pytest.importorskip("torch")
    examples = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader = torch.utils.data.DataLoader(examples, batch_size=5, shuffle=True)
    if library == "torch":
        values = measures.compute("margin", torch_linear(torch), batches=loader)
    else:
        values = measures.compute("margin", {"kernel": KERNEL}, apply=linear, batches=loader)
    logits = np.float64(X).reshape(12, -1) @ KERNEL
    is_label = np.eye(3, dtype=bool)[Y]
    margins = logits[is_label] - np.where(is_label, -np.inf, logits).max(1)
    assert values["margin"] == pytest.approx(np.percentile(margins, 10), rel=1e-5)


def test_an_init_that_is_a_view_of_its_pytorch_model_is_refused():
    torch = pytest.importorskip("torch")
    model = torch_linear(torch)
    snapshot, view = copy.deepcopy(model.state_dict()), model.state_dict()
    numpy_view = {name: tensor.numpy() for name, tensor in view.items()}
    with torch.no_grad():
        model[1].weight += 0.5
    assert measures.compute("distance", model, init=snapshot)["distance"] == pytest.approx(0.5 * 96**0.5)
    assert "memory" not in " ".join(measures.diff(snapshot, model).warnings)
    for final, init in [(model, view), (model, model), (model, numpy_view), (model.state_dict(), view)]:
        with pytest.raises(SkipjaxError, match=r"shares its memory.*deepcopy"):
            measures.compute("distance", final, init=init)
        assert "share their memory" in measures.diff(init, final).warnings[0]
    for function in (measures.summarise, measures.evaluate):
        with pytest.raises(SkipjaxError, match="shares its memory"):
            function(model, view)


def test_an_init_may_share_frozen_layers():
    torch = pytest.importorskip("torch")
    frozen = torch_linear(torch).requires_grad_(False)
    init, final = (torch.nn.Sequential(frozen, torch.nn.Linear(3, 2, bias=False)) for _ in range(2))
    final[1].weight.data = init[1].weight.data + 2
    assert measures.compute("pb", final, init=init)["pb"] == pytest.approx(6 * 2**2 / 2)


def test_a_plain_function_without_weights(expected):
    found = measures.compute(
        CALLING[:3], None, apply=lambda _, x: np.dot(np.reshape(x, (-1, 32)), KERNEL), batches=[(X, Y)]
    )
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-4)


def test_an_nnx_module_needs_no_apply(expected, caplog):
    model = nnx.Sequential(nnx.Dropout(0.5, rngs=nnx.Rngs(0)), nnx.Linear(32, 3, rngs=nnx.Rngs(0)))
    model.layers[1].kernel[...] = KERNEL
    found = measures.compute("margin", model, batches=[(X.reshape(12, -1), Y)])
    assert found["margin"] == pytest.approx(expected["margin"], rel=1e-5)
    assert "training mode" in caplog.text and not model.layers[0].deterministic


def test_laplace_of_an_nnx_model_is_that_of_its_linen_twin():
    class Modern(nnx.Module):
        def __init__(self, rngs):
            self.a, self.b = nnx.Conv(2, 2, (3, 3), strides=2, rngs=rngs), nnx.Linear(8, 3, use_bias=False, rngs=rngs)
            self.drop = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.b(self.drop(nnx.tanh(self.a(x))).reshape(len(x), -1))

    class Classic(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3, False, name="b")(nn.tanh(nn.Conv(2, (3, 3), 2, name="a")(x)).reshape(len(x), -1))

    model = Modern(nnx.Rngs(0))
    variables = {"params": nnx.to_pure_dict(nnx.state(model, nnx.Param))}
    twins = (posterior.kronecker_laplace(*given, X, prior_std=0.5) for given in ((model, None), (Classic(), variables)))
    for own, other in zip(*(jax.tree.leaves(twin.variance()) for twin in twins), strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4)
    dense = posterior.gauss_newton(Classic().apply, variables, X)
    np.testing.assert_allclose(posterior.gauss_newton(model, None, X), dense, atol=1e-6)
