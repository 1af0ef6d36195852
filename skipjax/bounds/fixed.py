"""Bounds on one fixed classifier, such as the network that you ship."""

import dataclasses
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from skipjax.bounds.certificate import VACUOUS, percent_up
from skipjax.bounds.counting import counted_rows, counting_clause
from skipjax.bounds.inequalities import check_odds, compression_bound, held_out_bound, round_up
from skipjax.bounds.predictions import Predict, Predictions, labelled, predicted_classes, slices
from skipjax.bounds.shift import Sketch, refuse_shift, sketch_of
from skipjax.data import Repeats
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
_CONDITIONS = {
    "held-out": "the examples played no part in training, scaling or tuning it, and {rivals}",
    "compression": "all that is not in its {bits:,.0f} bits, such as its code and its classes, was fixed without the "
    "examples",
    "disagreement": "the reference's labelled examples come from that same distribution too, its certificate "
    "holds, the examples played no part in making either classifier, and {rivals}",
}


@dataclass(frozen=True)
class NetworkCertificate:
    """With probability 1 - `delta`, one fixed classifier errs on at most a share `bound` of new inputs.

    It made `errors` mistakes on `examples` examples; under "disagreement", those are the inputs on which it differs
    from its reference. `bits` is all that is charged for choosing it, log2(`attempts`) included. `vacuous` means no
    better than guessing among the `classes` that occur.

    `set_aside` more examples were not counted: copies, or if they are `grouped` all but one of each group. `stratified`
    examples were drawn class by class. `design_bits`, a part of `bits`, pay for a network that was designed on these
    examples. The `sketch` of the inputs lets `certify_disagreement` notice a shift.
    """

    method: Literal["held-out", "compression", "disagreement"]
    bound: float
    delta: float
    errors: int
    examples: int
    bits: float
    attempts: int
    classes: int
    set_aside: int = 0
    grouped: bool = False
    stratified: bool = False
    design_bits: float = 0
    sketch: Sketch | None = field(default=None, repr=False, compare=False)

    @property
    def vacuous(self) -> bool:
        return self.bound >= 1 - 1 / self.classes

    @property
    def statement(self) -> str:
        """What has been shown, and on what conditions."""
        rivals = f"it was picked from at most {self.attempts:,} classifiers, all made without them"
        rivals = rivals if self.attempts > 1 else "it was not picked from several by its score on them"
        condition = _CONDITIONS[self.method].format(rivals=rivals, bits=self.bits)
        return (
            f"With probability at least {max(0, 1 - self.delta):.10g}, this classifier errs on at most "
            f"{percent_up(self.bound)} of new inputs. That holds if they and the {self.examples:,} examples are "
            f"independent draws from one distribution, and if {condition}.{self._clauses()}"
        )

    def _clauses(self) -> str:
        clauses = counting_clause(self.set_aside, self.grouped)
        if self.stratified:
            clauses += " The examples were drawn class by class, so the new inputs must have the same mix of classes."
        if self.design_bits:
            clauses += (
                f" The network was designed on this data set; {self.design_bits:,.0f} bits pay for the figures that "
                "its trials showed."
            )
        return clauses + (VACUOUS if self.vacuous else "")


def held_out_certificate(
    errors: int, labels: np.ndarray, delta: float, attempts: int, extra_bits: float = 0
) -> NetworkCertificate:
    check_odds(delta, attempts)
    bits, examples = math.log2(attempts) + extra_bits, len(labels)
    # Both invert the same tail, and only the second can take a chance as small as delta / 2^bits.
    bound = (
        compression_bound(errors, examples, delta, bits)
        if extra_bits
        else held_out_bound(errors, examples, delta / attempts)
    )
    return NetworkCertificate("held-out", bound, delta, errors, examples, bits, attempts, len(np.unique(labels)))


def _counted(
    found: Predictions, labels: np.ndarray | None, groups: Any, repeats: Repeats | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows that count, and their statistics."""
    rows = counted_rows(found.prints, found.numbers, labels, groups, repeats)
    return rows, None if found.statistics is None else found.statistics[rows]


def certify_held_out(
    predict: Predict,
    examples: tuple[Any, Any] | Iterable[Any],
    *,
    delta: float = 0.05,
    attempts: int = 1,
    batch_size: int = 512,
    groups: Any = None,
    repeats: Repeats | None = None,
) -> NetworkCertificate:
    """Bound the error of a classifier that is already trained, in any framework, by its errors on held-out examples.

    Args:
        predict: maps a slice of the inputs to a class for each, or to a row of scores for each.
        examples: inputs and labels that played no part in making the classifier: one pair, or a DataLoader or any other
            iterable of pairs. Such a batch may have its `groups` as a third part.
        delta: the allowed chance that the bound is false.
        attempts: how many classifiers you compare on these examples. All must have been made without them.
        batch_size: the most inputs that `predict` gets at once.
        groups: a name for each example, which related ones share, such as its patient. One of each group counts.
        repeats: whether equal inputs are "copies", which count once, or "independent". By default they are copies,
            unless the inputs are so coarse that chance explains them.

    Returns:
        The bound, with its terms and a `statement` in words.

    Examples:
        >>> import numpy as np
        >>> x = np.linspace(-1, 1, 1000)
        >>> certificate = certify_held_out(lambda x: x > 0.1, (x, x > 0))
        >>> certificate.errors, round(certificate.bound, 3)
        (50, 0.063)
    """
    check_odds(delta, attempts)
    seen = labelled(predict, examples, groups, batch_size)
    rows, found = _counted(seen.predictions, seen.labels, seen.groups, repeats)
    return dataclasses.replace(
        held_out_certificate(int(seen.wrong[rows].sum()), seen.labels[rows], delta, attempts),
        set_aside=len(seen.labels) - len(rows),
        grouped=seen.groups is not None,
        sketch=sketch_of(seen.predictions.classes[rows], found, seen.predictions.shape),
    )


def certify_disagreement(
    predict: Predict,
    reference: Predict,
    certificate: NetworkCertificate,
    inputs: Any,
    *,
    delta: float = 0.05,
    attempts: int = 1,
    batch_size: int = 512,
    groups: Any = None,
    repeats: Repeats | None = None,
) -> NetworkCertificate:
    """Bound a classifier that was trained on all the labels: error <= the reference's error + their disagreement.

    The inputs must come from the same distribution as the reference's labelled examples, or its bound says nothing of
    them. Inputs that plainly do not are refused. A shift that changes only the labels cannot be seen.

    Args:
        predict: the classifier to bound, as in `certify_held_out`.
        reference: a second classifier, of the same kind.
        certificate: the reference's certificate.
        inputs: inputs that played no part in making either classifier. They need no labels.
        delta: the allowed chance that the bound on the disagreement is false.
        attempts: how many classifiers you compare on these inputs.
        batch_size: how many inputs a classifier gets at once.
        groups: as in `certify_held_out`.
        repeats: likewise.

    Returns:
        The bound on `predict`. Its delta is the sum of `delta` and that of `certificate`.
    """
    check_odds(delta, attempts)
    if not isinstance(certificate, NetworkCertificate):
        raise SkipjaxError(
            f"the reference has a {type(certificate).__name__}; give the NetworkCertificate of one fixed classifier"
        )
    if certificate.grouped and groups is None:
        raise SkipjaxError("the reference's examples came in groups; give each of these inputs' group in `groups`")
    ours, theirs = (predicted_classes(classifier, slices(inputs, batch_size)) for classifier in (predict, reference))
    rows, found = _counted(theirs, None, groups, repeats)
    if certificate.sketch:
        refuse_shift(certificate.sketch, theirs.classes[rows], found, theirs.shape)
    else:
        logger.warning("the reference's certificate keeps no sketch of its examples, so no shift can be noticed")
    differing = int(((ours.classes != theirs.classes) | ours.undefined | theirs.undefined)[rows].sum())
    return NetworkCertificate(
        method="disagreement",
        bound=min(1.0, round_up(certificate.bound + held_out_bound(differing, len(rows), delta / attempts))),
        delta=delta + certificate.delta,
        errors=differing,
        examples=len(rows),
        bits=math.log2(attempts),
        attempts=attempts,
        classes=certificate.classes,
        set_aside=len(inputs) - len(rows),
        grouped=groups is not None,
        sketch=sketch_of(ours.classes[rows], found, theirs.shape),
    )
