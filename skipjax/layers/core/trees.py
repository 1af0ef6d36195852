"""Finding the arrays of a pytree, and naming them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

from skipjax.errors import SkipjaxError
from skipjax.layers.core.leaves import Parts, natural_key
from skipjax.layers.core.pytorch import module_arrays
from skipjax.layers.core.values import is_a


class Node(NamedTuple):
    """An array or a PyTorch module. `position` and `owners` are as in a `Leaf`."""

    position: int
    path: Parts
    value: Any
    owners: tuple[Any, ...]


def _walk(node: Any, path: Parts, owners: tuple[Any, ...]) -> Iterator[tuple[Parts, Any, tuple[Any, ...]]]:
    """Each leaf with its path and the objects around it. JAX's paths omit those, so this opens one level at a time."""
    seen: list[Any] = []  # the first node asked about is the root, and every later one a child

    def is_child(item: Any) -> bool:
        seen.append(item)
        return len(seen) > 1

    children, structure = jax.tree.flatten_with_path(node, is_leaf=is_child)
    if jax.tree_util.treedef_is_leaf(structure) and children:
        yield path, node, owners
        return
    # Flax wraps arrays in boxes, whose one field is no part of the name.
    is_box = any(kind.__name__ in ("Variable", "AxisMetadata") for kind in type(node).__mro__)
    for keys, child in children:
        step = () if is_box else (jax.tree_util.keystr(keys, simple=True),)
        yield from _walk(child, path + step, (*owners, node))


def nodes_of(tree: Any) -> Iterator[Node]:
    for position, (path, value, owners) in enumerate(_walk(tree, (), ())):
        if is_a(value, "torch", "Module") or (hasattr(value, "shape") and hasattr(value, "dtype")):
            yield Node(position, path, value, owners)
        elif isinstance(value, Mapping):
            raise SkipjaxError(f"a {type(value).__name__} is not a pytree; convert it with dict(...)")


def array_name(path: Parts) -> str:
    """The name that users see. A leading `params` is no part of it."""
    return re.sub(r"^(params[./])+", "", "/".join(path))


def by_name(tree: Any) -> dict[str, Any]:
    """The arrays of a tree under their names, in natural order."""
    arrays: dict[str, Any] = {}
    for node in nodes_of(tree):
        if is_a(node.value, "torch", "Module"):
            arrays |= {array_name((*node.path, array.name)): array.value for array in module_arrays(node.value)}
        else:
            arrays[array_name(node.path)] = node.value
    return {name: arrays[name] for name in sorted(arrays, key=natural_key)}
