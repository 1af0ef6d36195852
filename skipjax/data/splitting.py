"""Dividing examples into training, validation and test sets, so that nothing related ends up on two sides."""

import logging
import math

import numpy as np

from skipjax._common.defaults import FIRST_EDITION
from skipjax._common.wording import counted
from skipjax.data import overlaps
from skipjax.data.dataset import Sampling
from skipjax.data.keys import SplitKeys
from skipjax.data.repeats import copy_sets, fingerprints, one_of_each, outsized_share, related_sets
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
Rows = dict[str, np.ndarray]
USUAL_SHARE = 0.2
# Each random draw has a stream of its own. Label noise has 2.
_TRAINING_ORDER, _TEST_ORDER, _TEST_SHARE, _COUNTED = 0, 1, 3, 4
_FEWEST_INPUTS = 5
_MOST_VALIDATION = 10_000
# An old folder keeps its split, and so its runs, if copies reach at most this share of its held-out examples.
_SLIGHT_LEAK = 0.01
_UNLESS_INDEPENDENT = 'or if they are independent observations, set data.repeats = "independent"'


def _spread_over_classes(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Reordered so that any number of the first rows hold each class in proportion."""
    counts, by_class = np.bincount(labels[rows]), np.argsort(labels[rows], kind="stable")
    within_class = np.empty(len(rows))
    within_class[by_class] = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rows[np.argsort((within_class + 0.5) / counts[labels[rows]], kind="stable")]


def _every_fifth(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.concatenate([rows[labels[rows] == label][4::5] for label in np.unique(labels)])


class _Divider:
    """Divides one source's rows. Rows with the same number in `sets` stay together.

    `listing` has all rows in the order from which random draws start. `times`, if any, replace those draws: the latest
    rows are held out, and each row lasts for `span`.
    """

    def __init__(self, source: Source, spec: SplitKeys, sets: np.ndarray, listing: np.ndarray) -> None:
        self.source, self.spec, self.sets, self.listing = source, spec, sets, listing
        self.times, self.span = source.times, 0

    def _listed(self, rows: np.ndarray) -> np.ndarray:
        is_among = np.zeros(len(self.listing), bool)
        is_among[rows] = True
        return self.listing[is_among[self.listing]]

    def _permutation(self, count: int, stream: int) -> np.ndarray:
        return np.random.default_rng([self.spec.seed, stream]).permutation(count)

    def shuffled(self, rows: np.ndarray, stream: int) -> np.ndarray:
        return self._listed(rows)[self._permutation(len(rows), stream)]

    def _order(self, rows: np.ndarray, stream: int) -> np.ndarray:
        """Subsets come from the front of this, and validation from the back. Text keeps its order."""
        if self.times is not None:
            listed = self._listed(rows)
            return listed[np.argsort(self.times[listed], kind="stable")]
        return rows if self.spec.task == "language" else self.shuffled(rows, stream)

    def _leaders(self, rows: np.ndarray, order: np.ndarray, is_stratified: bool) -> np.ndarray:
        """One row for each set, in `order`. A set takes the place of one fixed row, so its size is no advantage."""
        leaders = order[np.isin(order, one_of_each(self.sets, self._listed(rows)))]
        is_classes = self.spec.task == "classification" and self.times is None
        return _spread_over_classes(leaders, self.source.y) if is_stratified and is_classes else leaders

    def _enough(self, rows: np.ndarray, leaders: np.ndarray, size: int) -> np.ndarray:
        """The first leaders whose sets hold `size` rows between them."""
        held = np.cumsum(np.bincount(self.sets[rows])[self.sets[leaders]])
        return leaders[: np.searchsorted(held, size) + 1]

    def _parted(self, rows: np.ndarray, leaders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that stay, and those in the leaders' sets. A row that lasts into the latter is in neither."""
        is_held = np.isin(self.sets[rows], self.sets[leaders])
        kept, held = rows[~is_held], rows[is_held]
        if self.times is not None and len(held):
            kept = kept[self.times[kept] + self.span <= self.times[held].min()]
        return kept, held

    def _test_leaders(self, rows: np.ndarray) -> np.ndarray:
        share = self.spec.test_share or USUAL_SHARE
        if self.source.takes_fifths:
            return self._leaders(rows, _every_fifth(rows, self.source.y), False)
        if self.times is not None:
            leaders = self._leaders(rows, self._order(rows, _TEST_SHARE)[::-1], False)
            return self._enough(rows, leaders, round(share * len(rows)))
        order = self._listed(rows)[np.argsort(self._permutation(len(rows), _TEST_SHARE))]
        leaders = self._leaders(rows, order, self.spec.stratify == "all")
        if not 0 < (count := round(share * len(leaders))) < len(leaders):
            kind = "examples" if len(leaders) == len(rows) else "groups, or examples that are no copies,"
            raise SkipjaxError(f"{len(leaders)} {kind} are too few to hold out a share of {share:g}; give more")
        return leaders[:count]

    def _subset(self, order: np.ndarray, size: int | None, part: str, keys: str = "") -> np.ndarray:
        if (size or 0) > len(order):
            raise SkipjaxError(
                f"{keys or f'data.{part}_size'} asks for more than the {len(order):,} {part} examples there are; "
                "lower it"
            )
        return np.sort(order[:size])

    def _validation_size(self, order: np.ndarray) -> int:
        """How many of these training rows to set aside. "auto" is a tenth of them, even if train_size wants all."""
        spec = self.spec
        if isinstance(spec.validation_size, int):
            needed = (spec.train_size or 1) + spec.validation_size
            self._subset(order, needed, TRAIN, "data.train_size plus data.validation_size")
            return spec.validation_size
        self._subset(order, spec.train_size, TRAIN)
        return max(1, min(_MOST_VALIDATION, len(order) // 10))

    def divided(self) -> Rows:
        """Smaller subsets lie inside larger ones, and the validation examples do not depend on them."""
        spec, parts = self.spec, self.source.rows
        if TEST not in parts:
            parts[TRAIN], parts[TEST] = self._parted(parts[TRAIN], self._test_leaders(parts[TRAIN]))
        order, train_size = self._order(parts[TRAIN], _TRAINING_ORDER), spec.train_size
        if VALIDATION in parts:
            own = self._order(parts[VALIDATION], _TEST_ORDER)
            size = None if spec.validation_size == "auto" else spec.validation_size
            parts[VALIDATION] = self._subset(own, size, VALIDATION)
        elif spec.validation_size:
            leaders = self._leaders(parts[TRAIN], order[::-1], spec.stratify != "none")
            held = self._enough(parts[TRAIN], leaders, self._validation_size(order))
            kept, parts[VALIDATION] = self._parted(parts[TRAIN], held)
            order = order[np.isin(order, kept)]
            if spec.validation_size == "auto" and train_size:
                train_size = min(train_size, len(order))
        parts[TRAIN] = self._subset(order, train_size, TRAIN)
        parts[TEST] = self._subset(self._order(parts[TEST], _TEST_ORDER), spec.test_size, TEST)
        return parts


def _crossing(parts: Rows, sets: np.ndarray) -> dict[str, np.ndarray]:
    """For each held-out part, which of its rows are related to a training row."""
    return {part: np.isin(sets[rows], sets[parts[TRAIN]]) for part, rows in parts.items() if part != TRAIN}


def _listing(source: Source, spec: SplitKeys, prints: np.ndarray) -> np.ndarray:
    """A user's labelled examples are put in an order of their own, so that a certificate survives sorting the file."""
    if spec.task != "classification" or spec.is_public or spec.edition == FIRST_EDITION:
        return np.arange(len(prints))
    facts = [source.y, *(known for known in (source.groups, source.times) if known is not None)]
    return np.argsort(prints + fingerprints(np.stack(facts, axis=1, dtype=float)))


def _without_repeated_passages(source: Source, spec: SplitKeys, parts: Rows) -> tuple[Rows, list[str]]:
    train, held = source.x[parts[TRAIN]], np.concatenate([rows for part, rows in parts.items() if part != TRAIN])
    repeating = overlaps.rows_repeating(train, source.x[held])
    if not repeating.any() or (spec.edition == FIRST_EDITION and repeating.sum() <= _SLIGHT_LEAK * len(held)):
        return parts, []
    if overlaps.is_one_phrase(train):
        return parts, ["The text repeats a few lines throughout, so its held-out part has nothing new."]
    if repeating.mean() > 0.9:
        raise SkipjaxError(
            f"the held-out end of {source.origin} repeats nearly all of the rest; keep one copy of the text, "
            + _UNLESS_INDEPENDENT
        )
    note = f"Left out {counted(int(repeating.sum()), 'training row')} whose passages the held-out text repeats."
    return parts | {TRAIN: parts[TRAIN][~repeating]}, [note]


def _window_starts(source: Source, spec: SplitKeys) -> tuple[np.ndarray | None, bool]:
    """Where each example starts if they are windows in order, and whether they are windows at all."""
    if spec.is_public or spec.repeats == "independent" or source.is_stream:
        return None, False
    if source.times is not None or source.groups is not None:
        return None, False
    train = source.x[: source.sizes[TRAIN]]
    if (starts := overlaps.window_starts(train)) is not None:
        return np.pad(starts, (0, len(source.x) - len(train)), "edge"), True
    if source.columns or not overlaps.are_shuffled_windows(train):
        return None, False
    if TEST not in source.sizes or (spec.validation_size and VALIDATION not in source.sizes):
        raise SkipjaxError(
            f"the examples of {source.origin} are overlapping windows of a sequence, out of order, so no part can be "
            f"held out; give them in order, or give test and validation examples of your own, {_UNLESS_INDEPENDENT}"
        )
    return None, True


def _report_crossing(source: Source, parts: Rows, sets: np.ndarray) -> None:
    """What still crosses does so in a split that the data came with, or in an old folder's."""
    if source.groups is not None:
        for part, crosses in _crossing(parts, source.groups).items():
            if crosses.any():
                raise SkipjaxError(
                    f"{crosses.sum():,} {part} examples of {source.origin} are in groups that are also trained on; "
                    "give each group to one side, or give all the examples as one set"
                )
    for part, crosses in _crossing(parts, sets).items():
        if crosses.any():
            logger.warning(
                f"{crosses.sum():,} of the {len(crosses):,} {part} examples of {source.origin} are copies of training "
                "examples, which flatters their scores. No certificate counts them"
            )


def _notes_on_sets(source: Source, prints: np.ndarray, copies: np.ndarray, sets: np.ndarray) -> list[str]:
    repeated, copied = int((np.diff(np.sort(prints)) == 0).sum()), len(copies) - int(copies.max()) - 1
    notes = []
    if copied:
        notes.append(
            f"{counted(copied, 'example')} with the same input as another. Such copies stay on one side of a split."
        )
    elif repeated and not source.is_stream and source.times is None:
        notes.append(
            f"{counted(repeated, 'example')} with the same input as another, taken as independent observations. "
            'If they are copies, set data.repeats = "copies".'
        )
    if source.groups is not None:
        notes.append(f"{counted(int(np.count_nonzero(np.bincount(sets))), 'group')}, each on one side of every split.")
    return notes


def _units(rows: np.ndarray, sets: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Numbers from 0 for the rows' sets. Rows in sequence form about sqrt(n) spans instead, as neighbours are alike."""
    if times is None:
        return np.unique(sets[rows], return_inverse=True)[1]
    moments = np.unique(times[rows], return_inverse=True)[1]
    return moments // max(1, math.isqrt(moments.max(initial=0) + 1))


def _as_given(source: Source) -> tuple[Rows, Sampling]:
    parts, apart = source.rows, np.arange(len(source.x))
    return parts, Sampling(
        counted={part: np.zeros(len(rows), bool) for part, rows in parts.items()},
        sets=parts,
        units={part: _units(rows, apart, apart if source.is_stream else None) for part, rows in parts.items()},
        has_groups=False,
        in_sequence=source.is_stream,
        is_stratified=False,
        outsized_share=0.0,
        notes=source.notes,
    )


def divide(source: Source, spec: SplitKeys) -> tuple[Rows, Sampling]:
    """The rows of each split, and what a certificate must know of how they were drawn."""
    if source.stream:
        return _as_given(source)
    prints, apart = fingerprints(source.x), np.arange(len(source.x))
    in_sequence = source.is_stream or source.times is not None
    copies = apart if in_sequence else copy_sets(prints, source.x, source.y, spec.repeats)
    sets = related_sets(copies, source.groups)
    divider = _Divider(source, spec, sets, _listing(source, spec, prints))
    notes = _notes_on_sets(source, prints, copies, sets)
    starts, are_windows = _window_starts(source, spec)
    if starts is not None:
        divider.times, divider.span = starts, source.x.shape[1]
        notes = ["The examples are overlapping windows, so the last are held out, and none that overlap those is used."]
    if divider.times is not None:
        divider.sets = np.unique(divider.times, return_inverse=True)[1]
    elif source.groups is None and sets.max() + 1 < _FEWEST_INPUTS:
        # Too few different inputs to keep some back.
        divider.sets = apart
    elif source.groups is None and spec.edition == FIRST_EDITION:
        as_before = _Divider(source, spec, apart, divider.listing)
        if all(crosses.mean() <= _SLIGHT_LEAK for crosses in _crossing(as_before.divided(), sets).values()):
            divider, notes = as_before, []
    parts = divider.divided()
    is_short = len(parts[TRAIN]) < (spec.train_size or 0)
    if source.is_stream and spec.repeats != "independent":
        parts, notes = _without_repeated_passages(source, spec, parts)
    if not spec.is_public:
        _report_crossing(source, parts, sets)
    if is_short:
        notes.append("The validation examples come out of data.train_size, which leaves too few others.")
    times = apart if source.is_stream else divider.times
    crossing = _crossing(parts, sets)
    unrelated = {part: rows[~crossing[part]] if part in crossing else rows for part, rows in parts.items()}
    chosen = {part: one_of_each(sets, divider.shuffled(rows, _COUNTED)) for part, rows in unrelated.items()}
    return parts, Sampling(
        counted={part: np.isin(rows, chosen[part]) for part, rows in parts.items()},
        sets={part: sets[rows] for part, rows in parts.items()},
        units={part: _units(rows, sets, times) for part, rows in parts.items() if part != TRAIN},
        has_groups=source.groups is not None,
        in_sequence=in_sequence or are_windows,
        is_stratified=TEST not in source.sizes and (source.takes_fifths or spec.stratify == "all"),
        outsized_share=0.0 if spec.repeats else outsized_share(copies),
        notes=tuple(notes),
    )
