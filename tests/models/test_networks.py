import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skipjax import measures
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec, SkipCNN, SkipMLP
from skipjax.models.catalogue import FAMILIES
from skipjax.models.parts import max_pool
from skipjax.topology import Mask, Topology

CIFAR = (32, 32, 3)


def shapes_of(model, example):
    return jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, *example)))


def random_variables(model, example):
    generator = np.random.default_rng(0)
    variables = jax.tree.map(lambda leaf: generator.normal(0, 0.4, leaf.shape).astype("f"), shapes_of(model, example))
    return variables | {name: jax.tree.map(np.exp, tree) for name, tree in variables.items() if name == "batch_stats"}


def count(settings, example=CIFAR, classes=10, topology=None, norms=True):
    params = shapes_of(ModelSpec(**settings).build(classes, topology), example)["params"]
    return sum(leaf.size for name in params if norms or "norm" not in name for leaf in jax.tree.leaves(params[name]))


def test_exact_parameter_counts():
    assert count({"width": 8}, (4, 4, 1)) == 442
    assert count({}, (28, 28, 1)) == 785 * 256 + 3 * 257 * 256 + 2570
    assert count({"name": "cnn"}) == 28 * 256 + 3 * (9 * 256 + 1) * 256 + 32 * 32 * 256 * 10 + 10
    assert count({"name": "cnn", "batch_norm": True}) - count({"name": "cnn"}) == 4 * 2 * 256
    assert count({"name": "resnet18"}) - count({"name": "resnet18"}, topology="11-01-11-11") == 64 * 128 + 2 * 128
    assert count({"name": "resnet18"}) == count({"name": "resnet18"}, topology="00-10-10-10")


@pytest.mark.parametrize(
    ("name", "printed", "last_digit"),
    [
        ("fcn1", 3.7e7, 1e6),
        ("fcn2", 4.2e7, 1e6),
        ("vgg11", 9.7e6, 1e5),
        ("vgg16", 1.5e7, 1e6),
        ("vgg19", 2.0e7, 1e6),
        ("resnet18", 1.1e7, 1e6),
        ("resnet34", 2.1e7, 1e6),
        ("resnet50", 2.3e7, 1e6),
        ("densenet121", 6.8e6, 1e5),
    ],
)
def test_counts_begin_with_the_weight_correlation_papers_digits(name, printed, last_digit):
    # That paper cuts digits off and leaves out batch norm. For VGG-19 its two tables print 2.1e7 and 2.0e7.
    assert printed <= count({"name": name}, norms=False) < printed + last_digit


@pytest.mark.parametrize(
    ("settings", "printed"),
    [
        ({"name": "resnet50"}, "2.37e+07"),
        ({"name": "densenet121"}, "6.97e+06"),
        ({"name": "vgg16", "head": "imagenet"}, "1.35e+08"),
        ({"name": "wide-resnet50"}, "6.70e+07"),
    ],
)
def test_counts_round_to_the_skip_papers_table_9(settings, printed):
    assert f"{count(settings, classes=100, norms=False):.2e}" == printed


def test_narrow_networks_have_the_printed_layers():
    def units(name):
        layers = measures.find_layers(shapes_of(ModelSpec(name=name).build(10), (28, 28, 1))).layers
        return [layer.units for layer in layers]

    assert units("fcn3") == [52, 48, 44, 40, 36, 32, 28, 24, 20, 16, 10]
    assert units("vgg11*") == [4] * 4 + [8] * 4 + [12, 12, 10]
    assert units("vgg16*") == [4] * 7 + [8] * 6 + [12, 12, 10]
    assert units("vgg19*") == [4] * 8 + [8] * 8 + [12, 12, 10]


def test_every_topology_computes_the_defining_recursion():
    x = np.random.default_rng(1).normal(size=(3, 6)).astype("f")
    variables = random_variables(SkipMLP(width=5), (6,))
    layers = [variables["params"][f"layer_{index}"] for index in range(5)]
    for graph in Topology.all():
        z = [x]
        for target, layer in enumerate(layers[:4], 1):
            skipped = sum(z[source] for source in range(1, target) if graph.adjacency()[source - 1, target - 1])
            z.append(np.maximum(z[-1] @ layer["kernel"] + layer["bias"], 0) + skipped)
        model = SkipMLP(graph, width=5)
        gated, gates = SkipMLP(Topology.parse("dense"), width=5), graph.adjacency()
        expected = z[-1] @ layers[4]["kernel"] + layers[4]["bias"]
        np.testing.assert_allclose(model.apply(variables, x), expected, atol=1e-5)
        np.testing.assert_allclose(gated.apply(variables, x, gates=gates), expected, atol=1e-5)


def test_batch_norm_comes_before_the_activation_and_skips_after():
    model = SkipCNN(Topology.parse("1>2", 3), width=2, batch_norm=True)
    variables, x = random_variables(model, (1, 1, 2)), np.random.default_rng(1).normal(size=(5, 1, 1, 2)).astype("f")

    def hidden(z, index):
        layer, norm = variables["params"][f"layer_{index}"], variables["params"][f"norm_{index}"]
        stats = variables["batch_stats"][f"norm_{index}"]
        centred = z @ layer["kernel"][1, 1] + layer["bias"] - stats["mean"]
        return np.maximum(centred / np.sqrt(stats["var"] + 1e-5) * norm["scale"] + norm["bias"], 0)

    first, head = hidden(x[:, 0, 0], 0), variables["params"]["layer_2"]
    expected = (hidden(first, 1) + first) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mask", "whole"), [("resnet18", "01-10-01-11", "11-11-01-11"), ("vit", "10-11-01-11", "11-11-11-11")]
)
def test_a_mask_as_data_equals_the_static_mask(name, mask, whole):
    model = ModelSpec(name=name, width=4).build(3, mask)
    gated, gates = model.clone(topology=Mask(whole)), Mask(mask).adjacency().astype("f")
    variables, x = random_variables(model, (8, 8, 1)), np.random.default_rng(1).normal(size=(2, 8, 8, 1)).astype("f")
    expected, apply = jax.jit(model.apply)(variables, x), jax.jit(lambda gates: gated.apply(variables, x, gates=gates))
    np.testing.assert_allclose(apply(gates), expected, atol=1e-5)
    assert np.abs(apply(np.ones_like(gates)) - expected).max() > 1e-4


@pytest.mark.parametrize("name", ["cnn", "resnet18", "vit", "vgg11*", "fcn3"])
def test_measures_see_every_layer_in_order_and_no_statistics(name):
    variables = shapes_of(ModelSpec(name=name).build(10), CIFAR)
    inventory = measures.find_layers(variables)
    assert inventory.ordered
    assert [layer.name.rpartition("_")[2] for layer in inventory.layers] == [
        str(index) for index in range(sum("layer" in key for key in variables["params"]))
    ]
    assert inventory.parameters == sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def test_max_pool_equals_flaxs():
    import flax.linen as nn

    x = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype("f")
    np.testing.assert_array_equal(max_pool(x), nn.max_pool(x, (2, 2), (2, 2)))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_a_usual_topology_that_reads_back(name):
    spec = ModelSpec(name=name)
    (usual,) = spec.topologies()
    assert spec.topologies("none" if usual is None else usual.name) == [usual]


@pytest.mark.parametrize(
    ("settings", "topology", "message"),
    [
        ({"name": "resnet81"}, None, "did you mean 'resnet18'"),
        ({"name": "resnet18", "batch_norm": False}, None, "no setting 'batch_norm'"),
        ({"name": "resnet18"}, "11-11", "does not fit resnet18"),
        ({"name": "resnet34"}, "all", "past the limit"),
        ({"name": "vgg11"}, "0,0,0", "no skips to choose"),
        ({"name": "vit", "width": 6}, None, "multiple of 4"),
        ({"depth": 7}, "named", "names no topologies"),
        ({"name": "no.such.module:Net"}, None, "cannot import"),
        ({"name": "collections:UserDict"}, None, "name a flax.linen.Module"),
    ],
)
def test_bad_models_are_refused(settings, topology, message):
    with pytest.raises(SkipjaxError, match=message):
        ModelSpec.from_dict(settings).build(10, topology)


def test_a_topology_of_another_depth_is_refused():
    with pytest.raises(SkipjaxError, match="depth 12 and the network 5"):
        ModelSpec().build(10, Topology.parse("1>3", 12))
