import jax
import numpy as np
import pytest

from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, find_layers


def arrays(shapes):
    generator = np.random.default_rng(0)
    return jax.tree.map(generator.standard_normal, shapes, is_leaf=lambda node: isinstance(node, tuple))


def names(tree, **layout):
    return [layer.name for layer in find_layers(tree, Layout(**layout)).layers]


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ({"a.weight": (4, 4)}, ["oi"]),
        ({"a": {"w": (4, 4)}}, ["io"]),
        ({"a": {"weight": (5, 4), "bias": (4,)}, "b": {"weight": (4, 4), "bias": (4,)}}, ["io", "io"]),
        ({"w1": (4, 5), "b1": (4,), "w2": (4, 4), "b2": (4,)}, ["oi", "oi"]),
        ({"W1": (5, 4), "W2": (4, 4), "W3": (4, 2)}, ["io", "io", "io"]),
        ([[(4, 5), (4,)], [(4, 4), (4,)]], ["oi", "oi"]),
        ([(5, 4), (4, 3)], ["io", "io"]),
        ({"a": {"kernel": (4, 1), "bias": (1,)}}, ["io"]),
        ({"a.weight": (1, 4), "a.bias": (1,)}, ["oi"]),
        ({"a": {"kernel": (5, 4), "bias": (1, 4)}}, ["io"]),
        ({"a": {"kernel": (3, 4, 5), "bias": (5,)}}, ["tio"]),
        ({"a": {"kernel": (1, 4, 5), "bias": (5,)}}, ["tio"]),
        ({"a": {"kernel": (2, 4, 5), "bias": (2, 5)}}, ["sio", "sio"]),
        ({"a": {"kernel": (3, 3, 4, 5), "bias": (4,)}}, ["ttoi"]),
        ({"a": {"weight": (3, 3, 16, 32)}}, ["ttio"]),
        ({"a.weight": (3, 3, 16, 16)}, ["oitt"]),
        ({"deconv1.weight": (8, 4, 3, 3), "deconv1.bias": (4,), "deconv2.weight": (4, 4, 3, 3)}, ["iott", "iott"]),
        ({"patch_embed.proj.weight": (8, 3, 4, 4), "pos_embed": (1, 5, 8), "cls_token": (1, 1, 8)}, ["oitt"]),
        # Hugging Face's GPT-2 with a head of its own, then nanoGPT, which has the same names for ordinary layers.
        (
            {"c_attn.weight": (4, 12), "c_attn.bias": (12,), "c_proj.weight": (4, 4), "score.weight": (2, 4)},
            ["io", "io", "oi"],
        ),
        ({"c_attn.weight": (12, 4), "c_proj.weight": (4, 4)}, ["oi", "oi"]),
    ],
)
def test_axes_follow_the_evidence(shapes, axes):
    assert [layer.axes for layer in find_layers(arrays(shapes)).layers] == axes


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "no layers"),
        ({"norm": {"scale": (3,)}, "embedding": (5, 3)}, "no layers among the 2 arrays"),
        ({"a": {"kernel": (3, 4), "bias": (7,)}}, "does not fit its bias"),
        ({"a.weight_v": (3, 4)}, "one factor"),
        ({"a/kernel": (3, 4), "a": {"kernel": (3, 4)}}, "both named"),
    ],
)
def test_what_has_no_reading_is_refused(shapes, message):
    with pytest.raises(SkipjaxError, match=message):
        find_layers(arrays(shapes))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a": {"kernel": (3, 4, 5)}}, "--axes 'a/kernel=tio'"),
        ({"a": {"kernel": (4, 4, 5), "bias": (4, 5)}}, "may be ioo or sio"),
        ({"net": {"conv": {"kernel": (3, 2, 3, 4, 5)}}}, "may be tttio or sttio"),
        ({"w1": (4, 4), "w2": (4, 4)}, "w#=oi"),
        ({"a.weight": (3, 4), "a.bias": (4,), "b.weight": (3, 4), "b.bias": (3,), "c.weight": (4, 4)}, "c.weight may"),
        ({"a": {"kernel": (3, 4), "mixer": (3, 4)}}, "a/mixer=none"),
        ({"a.weight": (3, 4), "visual.lookup": (3, 4)}, "visual.lookup=none"),
        ({"a.fc.weight": (4, 4), "ema.fc.weight": (4, 4), "b.weight": (2, 4)}, "--exclude 'ema'"),
    ],
)
def test_what_has_several_is_named(shapes, message):
    assert message in " ".join(find_layers(arrays(shapes)).doubts)


def test_quantised_weights_are_refused():
    with pytest.raises(SkipjaxError, match="int8 values"):
        find_layers({"a.weight": np.ones((3, 3), np.int8), "b.weight": np.ones((3, 3))})


def test_everything_else_is_listed_with_its_reason():
    expected = {
        "loss": ((), "outside the state dict"),
        "model/attn.bias": ((1, 1, 4, 4), "mask or buffer"),
        "model/attn.attention_mask": ((4, 4), "mask or buffer"),
        "model/bn.running_var": ((3,), "running statistic"),
        "model/bn.bias": ((3,), "norm parameter"),
        "model/bn.weight": ((3,), "norm parameter"),
        "model/fc.bias": ((3,), "bias"),
        "model/mask_token": ((1, 1, 4), "embedding"),
        "model/wte.weight": ((9, 4), "embedding"),
        "model_ema/fc.weight": ((3, 4), "moving average"),
        "optimizer/state/0/exp_avg": ((3, 4), "optimiser state"),
    }
    tree = arrays({name: shape for name, (shape, _) in expected.items()} | {"model/fc.weight": (3, 4)})
    tree["model/attn.attention_mask"] = np.tri(4)
    inventory = find_layers(tree | {"ids": np.arange(3), "epoch": 3, "note": "text"})
    listed = {entry.name: (entry.shape, entry.reason) for entry in inventory.skipped}
    assert listed == expected | {"ids": ((3,), "not floating point")}
    assert inventory.parameters == 12 + 3 * 3 + 4 + 36


def test_tied_layers_count_once_but_equal_ones_do_not():
    shared = arrays({"kernel": (3, 3), "bias": (3,)})
    inventory = find_layers({"a": shared, "b": shared, "c": jax.tree.map(np.copy, shared)})
    assert ([layer.name for layer in inventory.layers], inventory.parameters) == (["a", "c"], 24)
    assert {entry.name: entry.tied_to for entry in inventory.skipped}["b/kernel"] == "a/kernel"


@pytest.mark.parametrize(
    ("modules", "ordered"),
    [
        (["Dense_0", "Dense_2", "Dense_10"], True),
        (["net.0", "net.2", "net.10"], True),
        (["Conv_0", "Dense_0"], False),
        (["block_0/Dense_0", "block_0/Dense_1", "block_1/Dense_0"], False),
    ],
)
def test_natural_order_and_whether_it_is_the_true_one(modules, ordered):
    tree = arrays({module: {"kernel": (2, 2)} for module in reversed(modules)})
    assert (names(tree), find_layers(tree).ordered) == (modules, ordered)


def test_the_user_selects_orders_splits_and_gives_axes():
    blocks = {f"h.{i}.{part}.weight": (6, 2) for i in (2, 10) for part in ("up", "down")}
    tree = arrays(blocks | {"stem.weight": (4, 3), "stem.bias": (4,), "head.weight": (2, 4)})
    order = ["stem", "h.#.up", "h.#.down", "head"]
    assert names(tree, order=order) == ["stem", "h.2.up", "h.2.down", "h.10.up", "h.10.down", "head"]
    assert names(tree, include="h.*", exclude="*.down") == ["h.2.up", "h.10.up"]
    assert find_layers(tree, Layout(include="stem")).parameters == 16
    assert find_layers(tree, Layout(axes={"h": "none"})).parameters == find_layers(tree).parameters
    parts = find_layers(tree, Layout(include="h.2.up", split={"*.up": 3})).layers
    assert [part.name for part in parts] == ["h.2.up[0]", "h.2.up[1]", "h.2.up[2]"]
    np.testing.assert_array_equal(parts[1].kernel(tree), tree["h.2.up.weight"][2:4].T)
    assert {layer.axes for layer in find_layers(tree, Layout(axes={"*": "flax"})).layers} == {"io"}
    assert names(arrays({"embed.weight": (3, 4)}), axes={"embed.weight": "io"}) == ["embed"]
    assert hash(Layout(order=order, split={"a": 2})) == hash(Layout(order=tuple(order), split={"a": 2}))


def test_heads_and_stacks_are_cut_where_they_belong():
    tree = arrays(
        {"query": {"kernel": (2, 5, 3, 4), "bias": (2, 3, 4)}, "out": {"kernel": (2, 3, 4, 5), "bias": (2, 5)}}
    )
    layout = Layout(axes={"query": "sioo", "out": "siio"})
    kernels = {layer.name: layer.kernel(tree) for layer in find_layers(tree, layout).layers}
    np.testing.assert_array_equal(kernels["query[1]"], tree["query"]["kernel"][1].reshape(5, 12))
    np.testing.assert_array_equal(kernels["out[1]"], tree["out"]["kernel"][1].reshape(12, 5))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"exclude": "haed"}, "'haed' matches nothing"),
        ({"order": ["stem"]}, "does not place the layer 'head'"),
        ({"axes": {"head": "tio"}}, "do not fit"),
        ({"axes": {"head": "xy"}}, "not valid"),
        ({"split": {"head": 3}}, "cannot be cut"),
        ({"split": {"head": 0}}, "not a count"),
    ],
)
def test_a_wrong_layout_is_refused(layout, message):
    with pytest.raises(SkipjaxError, match=message):
        names(arrays({"stem.weight": (4, 3), "head.weight": (2, 4)}), **layout)
