"""A tree as a flat list of leaves, each with what its file or its PyTorch module says of it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from skipjax.layers.core.leaves import Leaf, natural_key, parts_of
from skipjax.layers.core.trees import Node, array_name, nodes_of
from skipjax.layers.core.values import Stored, is_a
from skipjax.layers.evidence import pytorch


def _leaves(node: Node) -> Iterator[Leaf]:
    if is_a(node.value, "torch", "Module"):
        config = pytorch.config_of(node.value)
        for array, said in pytorch.stated_arrays(node.value):
            path = (*node.path, array.name)
            yield Leaf(None, array_name(path), parts_of("/".join(path)), array.value, (), said, config)
        return
    leaf = Leaf(node.position, array_name(node.path), parts_of("/".join(node.path)), node.value, node.owners)
    if isinstance(node.value, Stored):
        leaf = dataclasses.replace(leaf, stated=node.value.stated, config=node.value.config)
    yield leaf


def flatten(tree: Any) -> list[Leaf]:
    """The arrays of `tree` in natural order. A leading `params` is no part of their names."""
    leaves = [leaf for node in nodes_of(tree) for leaf in _leaves(node)]
    return sorted(leaves, key=lambda leaf: natural_key(leaf.name))
