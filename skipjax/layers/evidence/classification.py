"""Weighing all the evidence on each array. The result is the same whichever part of the tree is selected."""

from collections import defaultdict
from collections.abc import Sequence

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers.core.layout import NOT_A_LAYER, Layout, lookup
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.readings import Reading, spell_out
from skipjax.layers.evidence import transformers
from skipjax.layers.evidence.matrices import read_matrices
from skipjax.layers.evidence.roles import UNUSED, Neighbourhood, Role
from skipjax.layers.evidence.tensors import TensorReader, fused_experts

_MEANINGS = {"none": "an embedding", "iot": "a transposed convolution", "oit": "a convolution", "s": "a stack"}


def _role(leaf: Leaf, family: Neighbourhood) -> Role | None:
    """Why an array is no kernel, or None if it is one."""
    said = leaf.stated
    if role := family.untrained(leaf):
        return role
    if said and said.axes:
        return None
    if said and said.role:
        return Role(said.role, True, said.role == UNUSED or bool(said.others))
    role = family.as_vector(leaf) or family.as_table(leaf)
    is_confirmed = transformers.family_of(leaf.config) or transformers.may_be_table(leaf)
    return role._replace(is_guess=False) if role and is_confirmed else role


def _meaning(axes: str) -> str:
    return next((f"{axes} ({meaning})" for start, meaning in _MEANINGS.items() if axes.startswith(start)), axes)


class ArrayClassifier:
    """Gives each kernel a `reading`, and any other array a `role`. The user's `layout` overrules the evidence."""

    def __init__(self, leaves: Sequence[Leaf], layout: Layout) -> None:
        self.family = Neighbourhood(leaves)
        self._layout = layout
        self._roles = {leaf: _role(leaf, self.family) for leaf in leaves}
        kernels = [leaf for leaf, role in self._roles.items() if role is None]
        self._matrices = read_matrices([leaf for leaf in kernels if len(leaf.shape) == 2], self.family)
        trained = {leaf for leaf, role in self._roles.items() if not role or role.trainable}
        self._tensors = TensorReader(self.family, trained)

    def role(self, leaf: Leaf) -> Role | None:
        axes = lookup(self._layout.axes, leaf.name)
        role = self._roles[leaf]
        # Only an array's full name overrules what it seems to be: a wider pattern leaves biases and statistics alone.
        if axes not in (None, NOT_A_LAYER) and leaf.name in self._layout.axes:
            return None
        if role and role.reason == "not floating point":
            self.family.refuse_quantised(leaf)
        return Role("declared not a layer", True) if axes == NOT_A_LAYER and (not role or role.trainable) else role

    def reading(self, leaf: Leaf) -> Reading:
        """The kernel's axes. Raises if the evidence leaves no reading, or several and the names favour none."""
        said = leaf.stated
        if given := lookup(self._layout.axes, leaf.name):
            return Reading(spell_out(given, leaf), "given", groups=said.groups if said else 1)
        if said and said.axes:
            return Reading(said.axes, said.basis, said.others, said.groups)
        if not fused_experts(leaf, self.family):
            self.family.refuse_unknown(leaf)
        found = self._matrices[leaf.name] if len(leaf.shape) == 2 else self._tensors.read(leaf)
        found = transformers.confirmed(found, leaf)
        if found.axes:
            return found
        if options := [axes for axes in found.others if axes != NOT_A_LAYER]:
            raise SkipjaxError(
                f"the layout of {leaf.name!r} of shape {leaf.shape} is ambiguous ({' or '.join(options)}); "
                + self.family.advice(leaf, found.others)
            )
        bias = self.family.bias(leaf)
        taps = "t" * (len(leaf.shape) - 2)
        raise SkipjaxError(
            f"{leaf.name!r} of shape {leaf.shape} does not fit its bias of shape {bias.shape if bias else ()}; "
            + self.family.advice(leaf, [taps + "io", "oi" + taps])
        )

    def doubts(self, readings: dict[Leaf, Reading], roles: dict[Leaf, Role]) -> list[str]:
        """Warnings for kernels that have other readings too, and for matrices left out because of a name alone."""
        alike = defaultdict(list)
        for leaf, reading in readings.items():
            alike[reading.axes, reading.others].append(leaf)
        left_out = defaultdict(list)
        for leaf, role in roles.items():
            if role.is_guess and leaf.is_matrix:
                left_out[role.reason].append(leaf)
        warnings = [
            f"{some([leaf.name for leaf in leaves])}: read as {axes}, but {' or '.join(map(_meaning, others))} would "
            f"fit too and change the figures; {self.family.advice(leaves[0], [axes, *others])}"
            for (axes, others), leaves in alike.items()
            if others
        ]
        if warnings and all(reading.axes == spell_out("torch", leaf) for leaf, reading in readings.items()):
            warnings[-1] += ". If every reading is right, --axes '*=torch' says so"
        return warnings + [
            f"{some([leaf.name for leaf in leaves])}: shaped like kernels, but left out ({reason}); to measure one, "
            f"give its axes under its full name, as in --axes '{leaves[0].name}={_usual_axes(leaves[0])}'"
            for reason, leaves in left_out.items()
        ]


def _usual_axes(leaf: Leaf) -> str:
    return "torch" if "weight" in leaf.last else "flax"
