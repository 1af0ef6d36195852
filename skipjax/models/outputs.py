"""What a user's model gives besides its predictions: more outputs, and values that it sows."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from skipjax.errors import SkipjaxError

_LOSSES = re.compile(r"\w*(loss(es)?|penalty|penalties|regulari[sz]ation|regulari[sz]ers?)", re.I)
HOW_TO_SOW = 'to train on it, give it its weight and call self.sow("losses", name, value)'


def names_a_loss(name: str) -> bool:
    return bool(_LOSSES.fullmatch(name))


def predictions_in(outputs: Any, classes: int) -> Array:
    """The outputs themselves if they are one array. Of several: the one named logits, or else of the right shape."""
    leaves = jax.tree.leaves_with_path(outputs)
    if len(leaves) == 1:
        return jnp.asarray(leaves[0][1])
    kind = "dict" if isinstance(outputs, Mapping) else "tuple" if isinstance(outputs, tuple) else type(outputs).__name__
    names = [jax.tree_util.keystr(path[-1:], simple=True) for path, _ in leaves]
    shapes = [jnp.shape(array) for _, array in leaves]
    for name, shape in zip(names, shapes, strict=True):
        if names_a_loss(name) or (not shape and (name.isdigit() or "aux" in name)):
            raise SkipjaxError(
                f"the model returns a {kind} whose entry {name} may be a loss; {HOW_TO_SOW}, and do not return it"
            )
    named = [place for place, name in enumerate(names) if name == "logits"]
    fitting = named or [place for place, shape in enumerate(shapes) if shape and (shape[1:] or (1,))[-1] == classes]
    # In (logits, {"hidden": ...}) the extras lie deeper.
    outermost = [place for place in fitting if len(leaves[place][0]) == min(len(leaves[at][0]) for at in fitting)]
    if len(outermost) != 1:
        raise SkipjaxError(
            f"the model returns a {kind} of arrays with the shapes {shapes}, and it is unclear which holds its "
            f'{classes} predictions; return that one alone, or in a dict under "logits"'
        )
    return jnp.asarray(leaves[outermost[0]][1])
