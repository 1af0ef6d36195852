"""What a study's certificate rests on: the examples that it may count, and what it must pay for besides the weights."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from skipjax.certificates.design import design_bits
from skipjax.data import Dataset, DataSpec, Split, refuse_outsized
from skipjax.errors import SkipjaxError

_BITS_OF_A_FILL = 32


@dataclass(frozen=True, eq=False)
class Basis:
    """For one split of the data.

    Attributes:
        counted: true for the examples that count.
        grouped: whether those are one from each of the user's groups.
        stratified: whether they were drawn class by class.
        design_bits: the charge for a network that was designed on these examples.
        fill_bits: the charge for the medians, taken from these examples, that fill in missing values.
    """

    counted: np.ndarray
    grouped: bool = False
    stratified: bool = False
    design_bits: int = 0
    fill_bits: int = 0

    @property
    def set_aside(self) -> int:
        return int((~self.counted).sum())

    @property
    def extra_bits(self) -> int:
        return self.design_bits + self.fill_bits


def basis_of(model: str, spec: DataSpec, data: Dataset, split: str) -> Basis:
    """Refuses examples that are no independent draws."""
    sampling = data.sampling
    assert sampling is not None
    if sampling.in_sequence:
        raise SkipjaxError(
            "these examples follow one another in time or overlap, and a certificate needs independent draws; "
            "if they fall into independent groups, such as recordings, name those in data.group instead"
        )
    if data.stream:
        raise SkipjaxError("this data is too large to check for copies, which a certificate must do; give a part of it")
    refuse_outsized(sampling.outsized_share, "data.repeats")
    if not sampling.counted[split].any():
        raise SkipjaxError("every test example is a copy of a training example; give test examples that are new")
    fills = sum(column.fill is not None for column in data.columns) if split == "train" else 0
    return Basis(
        counted=sampling.counted[split],
        grouped=sampling.has_groups,
        stratified=sampling.is_stratified,
        design_bits=design_bits(model, spec, data, split),
        fill_bits=_BITS_OF_A_FILL * fills,
    )


def spelt_out(data: Dataset) -> Dataset:
    """With every input as a plain array, which the bounds take."""
    splits = {name: Split(np.asarray(split.x), split.y) for name, split in data.splits.items()}
    return dataclasses.replace(data, **splits)  # type: ignore[arg-type]
