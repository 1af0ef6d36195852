"""The balanced merge, and weights that belong to another wiring."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec, SkipGraph, Wiring, connect
from skipjax.topology import Topology

X = np.random.default_rng(0).normal(size=(16, 32)).astype(np.float32)


class Stack(nn.Module):
    wiring: Wiring
    kind: str

    @nn.compact
    def __call__(self, x):
        blocks = {
            "relu": lambda z: nn.relu(nn.Dense(32)(z)),
            "shrinking": lambda z: nn.Dense(32)(z) / 5,
            "swelling": lambda z: 5 * nn.Dense(32)(z),
        }
        return connect(self, self.wiring, [blocks[self.kind]] * (self.wiring.topology.depth - 2), x)


def test_the_equation():
    blocks, (a, b, c) = [np.sin, np.cos, np.tanh], (2.0, 3.0, 5.0)
    wiring = SkipGraph(Topology.parse("1>3,1>4,2>4"), "balanced")
    z2 = a * np.sin(X)
    z3 = X + b * np.cos(z2) / 2
    found = wiring.apply({"balance": np.float32([a, b, c])}, blocks, X)
    np.testing.assert_allclose(found, (X + z2) / 2 + c * np.tanh(z3) / 2, atol=1e-5)


@pytest.mark.parametrize(
    ("graph", "kind"), [("none", "shrinking"), ("unet", "relu"), ("dense", "swelling"), ("residual", "relu")]
)
def test_any_graph_of_any_block_starts_at_the_size_of_its_input(graph, kind):
    def size(merge):
        model = Stack(SkipGraph(Topology.parse(graph, 14), merge), kind)
        outputs, variables = model.init_with_output(jax.random.key(0), X)
        np.testing.assert_allclose(model.apply(variables, X), outputs, rtol=1e-3, atol=1e-4 * np.abs(outputs).max())
        return np.sqrt(np.square(outputs).mean())

    assert 1 / 3 < size("balanced") < 3
    assert graph == "unet" or not 1 / 30 < size("sum") < 30


def test_a_gated_union_starts_and_computes_as_the_graph_itself():
    spec, graph = ModelSpec(width=8, merge="balanced"), Topology.parse("1>3,2>3")
    alone, union = spec.build(3, graph), spec.build(3, "dense")
    variables = alone.init(jax.random.key(0), X)
    jax.tree.map(np.testing.assert_allclose, union.init(jax.random.key(0), 0 * X[:1]), variables)
    gated = union.apply(variables, X, gates=graph.adjacency().astype(np.float32))
    np.testing.assert_allclose(gated, alone.apply(variables, X), atol=1e-6)


@pytest.mark.parametrize(
    ("trained", "built"),
    [
        (({"merge": "balanced"}, "residual"), ({}, "residual")),
        (({}, "residual"), ({"merge": "balanced"}, "residual")),
        (({"merge": "balanced"}, "none"), ({"merge": "mean"}, "none")),
        (({"merge": "balanced"}, "residual"), ({}, "rezero")),
        (({}, "rezero"), ({}, "residual")),
        (({"gates": "learnt"}, "residual"), ({}, "residual")),
    ],
)
def test_weights_never_load_into_another_wiring(trained, built):
    one, other = (ModelSpec(width=4, **settings).build(3, topology) for settings, topology in (trained, built))
    variables = jax.eval_shape(one.init, jax.random.key(0), X)
    with pytest.raises(SkipjaxError, match="belong to another wiring"):
        jax.eval_shape(other.apply, {"params": variables["params"]}, X)


def test_nor_do_they_without_connect():
    with pytest.raises(SkipjaxError, match="belong to another wiring"):
        SkipGraph(Topology.parse("residual", 3)).apply({"balance": np.ones(1)}, [np.sin], X)
