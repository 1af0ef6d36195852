"""Weighing all the evidence on each array. The result is the same whichever part of the tree is selected."""

from collections import defaultdict
from collections.abc import Sequence

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers.core.layout import NOT_A_LAYER, Layout, lookup
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.readings import Known, Reading, spell_out
from skipjax.layers.evidence import transformers
from skipjax.layers.evidence.matrices import read_matrices
from skipjax.layers.evidence.roles import UNUSED, Neighbourhood, Role, is_unlike_a_mask
from skipjax.layers.evidence.tables import TableReader, may_be_table
from skipjax.layers.evidence.tensors import TensorReader, fused_experts

_MEANINGS = {
    "none": "no layer, such as an embedding",
    "iot": "a transposed convolution",
    "oit": "a convolution",
    "s": "a stack",
}


def _role(leaf: Leaf, family: Neighbourhood) -> Role | None:
    """Why an array is no kernel, or None if it is one."""
    said = leaf.stated
    if role := family.untrained(leaf):
        return role
    if said and said.axes:
        return None
    if said and said.role:
        return Role(said.role, True, said.role == UNUSED or bool(said.others))
    return family.as_vector(leaf) or family.as_table(leaf)


def _meaning(axes: str) -> str:
    return next((f"{axes} ({meaning})" for start, meaning in _MEANINGS.items() if axes.startswith(start)), axes)


class ArrayClassifier:
    """Gives each kernel a `reading`, and any other array a `role`. The user's `layout` overrules the evidence."""

    def __init__(self, leaves: Sequence[Leaf], layout: Layout) -> None:
        self.family = Neighbourhood(leaves)
        self._layout = layout
        self._roles = {leaf: _role(leaf, self.family) for leaf in leaves}
        trained = [leaf for leaf, role in self._roles.items() if not role or role.trainable]
        tables = TableReader(self.family, trained)
        unstated = [leaf for leaf in trained if not self._roles[leaf] and not (leaf.stated and leaf.stated.axes)]
        self._verdicts = {leaf: tables.verdict(leaf) for leaf in unstated if may_be_table(leaf, self.family)}
        self._roles |= {leaf: Role("embedding", True) for leaf, found in self._verdicts.items() if found == "table"}
        kernels = [leaf for leaf, role in self._roles.items() if role is None]
        self._matrices = read_matrices([leaf for leaf in kernels if len(leaf.shape) == 2], self.family)
        self._tensors = TensorReader(self.family, set(trained))

    def role(self, leaf: Leaf) -> Role | None:
        axes = lookup(self._layout.axes, leaf.name)
        role = self._roles[leaf]
        # Only an array's full name overrules what it seems to be: a wider pattern leaves biases and statistics alone.
        if axes not in (None, NOT_A_LAYER) and leaf.name in self._layout.axes:
            return None
        if role is None or role.reason == "not floating point":
            self.family.refuse_quantised(leaf)
        return Role("declared not a layer", True) if axes == NOT_A_LAYER and (not role or role.trainable) else role

    def _given(self, leaf: Leaf, axes: str) -> Reading:
        bias, groups = self.family.bias(leaf), leaf.stated.groups if leaf.stated else 1
        if axes.startswith("iot") and bias and not leaf.stated:
            groups = max(1, bias.size // leaf.shape[1])
        return Reading(axes, "given", groups=groups)

    def reading(self, leaf: Leaf) -> Reading:
        """Every reading of the kernel's axes that the evidence allows. Raises if there is none."""
        found = self._axes(leaf)
        return found._replace(at_most=Known.NOTHING) if self._possible_copy(leaf) else found

    def _possible_copy(self, leaf: Leaf) -> str | None:
        """The module round a kernel that may be no part of the model, unless the user or a trace has said."""
        return None if self._layout.include or leaf.is_traced else self.family.possible_copies.get(leaf.name)

    def _axes(self, leaf: Leaf) -> Reading:
        said = leaf.stated
        if given := lookup(self._layout.axes, leaf.name):
            return self._given(leaf, spell_out(given, leaf))
        if said and said.axes:
            return Reading(said.axes, said.basis, said.others, said.groups)
        self.family.refuse_lone_factor(leaf)
        found = self._matrices[leaf.name] if len(leaf.shape) == 2 else self._tensors.read(leaf)
        if not found.axes:
            bias, taps = self.family.bias(leaf), "t" * (len(leaf.shape) - 2)
            raise SkipjaxError(
                f"{leaf.name!r} of shape {leaf.shape} does not fit its bias of shape {bias.shape if bias else ()}; "
                + self.family.advice(leaf, [taps + "io", "oi" + taps])
            )
        found = transformers.confirmed(found, leaf)
        is_kernel = self.family.is_named_as_kernel(leaf) or fused_experts(leaf, self.family)
        if not is_kernel or self._verdicts.get(leaf, "layer") is None:
            found = found._replace(others=(*found.others, NOT_A_LAYER))
        # It may be no trainable array at all.
        return found._replace(at_most=Known.NOTHING) if is_unlike_a_mask(leaf) else found

    def doubts(self, readings: dict[Leaf, Reading]) -> list[str]:
        """For the kernels that have several readings: what those are, and the options that settle them."""
        alike = defaultdict(list)
        for leaf, reading in readings.items():
            if reading.others:
                alike[reading.axes, *reading.others].append(leaf)
        doubts = [
            f"{some([leaf.name for leaf in leaves])} may be {' or '.join(map(_meaning, options))}, so the figures that "
            f"depend on that are withheld; {self.family.advice(leaves[0], options)}"
            for options, leaves in alike.items()
        ]
        if doubts:
            doubts[-1] += ". --model module:Class reads the model itself, and settles all at once"
            if all(reading.axes == spell_out("torch", leaf) for leaf, reading in readings.items()):
                doubts[-1] += "; so does --axes '*=torch', if each is an ordinary layer of PyTorch"
        return doubts + [
            f"{module} may be a copy of another module, so its figures and all totals are withheld; give --exclude "
            f"'{module}' if it is, or --include '*' if it is a part of the model"
            for module in dict.fromkeys(filter(None, map(self._possible_copy, readings)))
        ]


def _usual_axes(leaf: Leaf) -> str:
    return "torch" if "weight" in leaf.last else "flax"


def surprises(roles: dict[Leaf, Role]) -> list[str]:
    """Warnings for the matrices that are left out, though they look like kernels."""
    left_out = defaultdict(list)
    for leaf, role in roles.items():
        if role.is_surprising and leaf.is_matrix:
            left_out[role.reason].append(leaf)
    return [
        f"{some([leaf.name for leaf in leaves])}: shaped like kernels, but left out ({reason}); to measure one, "
        f"give its axes under its full name, as in --axes '{leaves[0].name}={_usual_axes(leaves[0])}'"
        for reason, leaves in left_out.items()
    ]
