import flax.linen as nn
import jax
import numpy as np

from skipjax.models.activations import layer_outputs

X = np.float32([[1, -2, 3]])


class Backwards(nn.Module):
    """Its names sort against its order, and one layer is called twice."""

    @nn.compact
    def __call__(self, x):
        shared = nn.Dense(3, name="z")
        return nn.remat(nn.Dense)(2, name="a")(shared(nn.relu(shared(x))))


class Step(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.Dense(3)(x), None


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, x):
        steps = nn.scan(Step, variable_axes={"params": 0}, split_rngs={"params": True}, length=2)
        return nn.Dense(2)(steps()(nn.Dense(3)(x), None)[0])


def test_outputs_come_in_the_order_of_the_calls():
    variables = Backwards().init(jax.random.key(0), X)
    shared, head = (np.asarray(variables["params"][name]["kernel"]) for name in "za")
    second = np.maximum(X @ shared, 0) @ shared
    for found, expected in zip(
        layer_outputs(Backwards(), variables, X), [X @ shared, second, second @ head], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_if_a_scan_hides_some_layers_none_is_given():
    variables = jax.eval_shape(Scanned().init, jax.random.key(0), X)
    assert jax.eval_shape(lambda variables: layer_outputs(Scanned(), variables, X), variables) == []
