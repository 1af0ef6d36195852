"""Whether a matrix is stored as (in, out) or as (out, in)."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from skipjax.layers.core.leaves import Leaf, Parts, is_numbered_family
from skipjax.layers.core.readings import Reading, fitting
from skipjax.layers.evidence.roles import Neighbourhood
from skipjax.layers.evidence.transformers import GPT2_MODULES

_BOTH = ("io", "oi")


def _kin(leaf: Leaf) -> tuple[str, bool]:
    """A key that is equal for matrices which a library stores alike: the name without numbers, and if it is GPT-2's."""
    return re.sub(r"_?\d+", "", leaf.last), bool(GPT2_MODULES.fullmatch(leaf.module))


def _chained(matrices: Sequence[Leaf]) -> set[str]:
    """The one reading, if there is one, under which each matrix of a numbered family feeds the next."""
    # Dotted names are PyTorch's.
    if len(matrices) < 2 or "." in matrices[0].name or not is_numbered_family([leaf.name for leaf in matrices]):
        return set()
    pairs = list(itertools.pairwise(leaf.shape for leaf in matrices))
    chains = {"io": all(a[1] == b[0] for a, b in pairs), "oi": all(a[0] == b[1] for a, b in pairs)}
    return {axes for axes, holds in chains.items() if holds} if sum(chains.values()) == 1 else set()


def _shown(members: Sequence[Leaf], by_bias: dict[Leaf, list[str]]) -> set[str]:
    """The readings that the biases, or else the shapes, of these matrices of one kin show."""
    if shown := {by_bias[leaf][0] for leaf in members if len(by_bias[leaf]) == 1}:
        return shown
    if "kernel" in members[0].last:
        return set()
    widening = [leaf.shape for leaf in members if leaf.module in ("c_attn", "c_fc")]
    # GPT-2's attention and MLP both start with a layer that has more outputs than inputs.
    return {"io" if rows < columns else "oi" for rows, columns in widening} or _chained(members)


def _by_convention(leaf: Leaf) -> Reading:
    word, is_gpt2 = _kin(leaf)
    # Haiku names a module after its class.
    if "kernel" in word or (leaf.last == "w" and re.fullmatch(r"linear(_\d+)?", leaf.module)):
        return Reading("io", "convention")
    if not re.search(r"weight(?!s)", word):
        return Reading("io", "shape", ("oi",))
    is_pytorch = ("." in leaf.name or word != "weight" or len(leaf.parts) == 1) and not is_gpt2
    return Reading("oi", "convention") if is_pytorch else Reading("oi", "shape", ("io",))


def read_matrices(matrices: Sequence[Leaf], family: Neighbourhood) -> dict[str, Reading]:
    """Read each matrix by its bias or, if that does not decide, like the nearest matrices of its kin."""
    by_bias = {leaf: fitting(_BOTH, leaf, family.bias(leaf)) for leaf in matrices}
    groups: dict[tuple[Parts, Hashable], list[Leaf]] = defaultdict(list)
    for leaf in matrices:
        for scope in leaf.scopes:
            groups[scope, _kin(leaf)].append(leaf)
    shown = {key: _shown(members, by_bias) for key, members in groups.items()}

    def read(leaf: Leaf) -> Reading:
        if len(by_bias[leaf]) < 2:
            return Reading("".join(by_bias[leaf]), "bias")
        nearest = next(filter(None, (shown[scope, _kin(leaf)] for scope in leaf.scopes)), set())
        if len(nearest) > 1 or ("kernel" in leaf.last and "oi" in nearest):
            return Reading("io", "shape", ("oi",))
        return Reading(min(nearest), "siblings") if nearest else _by_convention(leaf)

    return {leaf.name: read(leaf) for leaf in matrices}
