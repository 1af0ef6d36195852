"""Which sublayer of a transformer reads which, through the residual stream that they all add to."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skipjax.errors import SkipjaxError
from skipjax.layers import OUTPUT, PRE_NORMS, WRITERS, Inventory, Layout, family_of, flatten, settled
from skipjax.measures.display import as_frame
from skipjax.measures.weights import Weights

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class PathShares:
    """`shares[k, s]` is the share of sublayer k in what sublayer s reads, and NaN unless k comes before s.

    `sublayers` names them in order: each block's attention, and then its MLP.
    """

    sublayers: list[str]
    shares: np.ndarray

    def table(self) -> "pd.DataFrame":
        """`shares` as a table.

        Returns:
            A pandas row for each path, with its `writer`, `reader` and `share`, from the largest share down.
        """
        paths = itertools.combinations(enumerate(self.sublayers), 2)
        rows = [{"writer": a, "reader": b, "share": self.shares[k, s]} for (k, a), (s, b) in paths]
        return as_frame(rows).sort_values("share", ascending=False, ignore_index=True)

    def __repr__(self) -> str:
        return f"PathShares of {len(self.sublayers)} sublayers"

    def _repr_html_(self) -> str:
        return self.table().to_html(index=False, max_rows=40)


class _Sublayer(NamedTuple):
    """The positions of the layers that read the stream, and of the one that writes to it."""

    name: str
    readers: list[int]
    writer: int


def _sublayers(inventory: Inventory) -> list[_Sublayer]:
    sublayers: list[_Sublayer] = []
    readers: list[int] = []
    for position, layer in enumerate(inventory.layers):
        if layer.role in WRITERS:
            kind = "attention" if layer.role == OUTPUT else "MLP"
            sublayers.append(_Sublayer(f"{len(sublayers) // 2} {kind}", readers, position))
            readers = []
        elif layer.role:
            readers.append(position)
    return sublayers


def path_shares(variables: Any, *, lora_scale: float | None = None) -> PathShares:
    """From a transformer's weights alone: how much of what each sublayer reads comes from each earlier one.

    Sublayer k writes through O_k, and sublayer s reads through I_s, which has its norm's gain folded in, and is centred
    over the stream if that norm centres. The share of k in s is |O_k I_s|^2 over its sum for all k before s.

    Args:
        variables: a Hugging Face model, or the `tree` of its folder, of a family whose norms come before its sublayers.
        lora_scale: the number that multiplies a LoRA adapter's update, if the model does not store it.

    Returns:
        The sublayers' names, and each one's share in every later one.
    """
    families = {family for leaf in flatten(variables) if (family := family_of(leaf.config))}
    families &= set(PRE_NORMS)
    if len(families) != 1:
        raise SkipjaxError(
            "paths need a transformer whose norms come before its sublayers; give a folder with the config.json of "
            f"one of these: {', '.join(PRE_NORMS)}"
        )
    centres = PRE_NORMS[families.pop()].centres
    weights = Weights(variables, layout=Layout(fold_norms=True, lora_scale=lora_scale))
    sublayers = _sublayers(settled(weights.inventory))
    if not weights.inventory.ordered or len(sublayers) < 2 or not all(sublayer.readers for sublayer in sublayers):
        raise SkipjaxError("some of this transformer's layers are missing or unknown; give the whole model")
    # |O I|^2 is the inner product of O^T O and I I^T, so each matrix is multiplied once.
    written: list[np.ndarray] = []
    sizes = np.full((len(sublayers),) * 2, np.nan)
    for position, sublayer in enumerate(sublayers):
        reads = np.hstack([np.asarray(weights.kernel(reader), np.float32) for reader in sublayer.readers])
        reads = reads - reads.mean(0) if centres else reads
        gram = reads @ reads.T
        sizes[:position, position] = [np.einsum("ij,ij->i", gram, other).sum(dtype=np.float64) for other in written]
        writes = np.asarray(weights.kernel(sublayer.writer), np.float32)
        written.append(writes.T @ writes)
    with np.errstate(invalid="ignore"):
        return PathShares([sublayer.name for sublayer in sublayers], sizes / np.nansum(sizes, axis=0))
