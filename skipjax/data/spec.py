"""A study's [data] table, and the data set that it describes."""

import itertools
import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from skipjax._common.defaults import LATEST_EDITION, Edition, defaults_of, filled
from skipjax._common.live import Held, Live
from skipjax._common.settings import Settings, listed
from skipjax.data.archives import ARCHIVES
from skipjax.data.dataset import Dataset, Split
from skipjax.data.features import moments, narrowed, table_features
from skipjax.data.finding import SAMPLE, SHAKESPEARE, read
from skipjax.data.images import resize
from skipjax.data.one_hot import OneHot
from skipjax.data.quantities import DateOrder
from skipjax.data.repeats import Repeats
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source
from skipjax.data.splitting import divide
from skipjax.errors import SkipjaxError, suggest

logger = logging.getLogger("skipjax")
Names = Annotated[list[str], BeforeValidator(listed)]
Markers = list[str | int | float]
_LABEL_NOISE_STREAM = 2


class DataSpec(Settings):
    """Which examples to use, and for what task. `docs/reference/data.md` explains every setting.

    `seed` fixes the split, the subsets and the label noise, which all runs of a study share. From Python, `arrays`
    stands in for a file: a dict named as an npz file is, a pair (x, y), an array of tokens or a pandas table.
    """

    name: str | None = None
    path: str | None = None
    train_size: PositiveInt | None = None
    test_size: PositiveInt | None = None
    validation_size: NonNegativeInt | None = None
    resize: PositiveInt | None = None
    label_noise: float = Field(0.0, ge=0, le=1)
    augment: bool = False
    seed: NonNegativeInt = 0
    task: Literal["classification", "regression", "language", "custom"] = "classification"
    test_share: float | None = Field(None, gt=0, lt=1)
    target: Names | None = Field(None, min_length=1)
    ignore: Names | None = None
    categories: Names | None = None
    decimal: Literal["point", "comma"] | None = None
    context: PositiveInt | None = None
    unit: Literal["characters", "bytes"] | None = None
    pad: int | None = None
    tokens: bool | None = None
    outputs: PositiveInt | None = None
    arrays: Held | None = None
    validation_path: str | Literal[False] | None = None
    test_path: str | Literal[False] | None = None
    stratify: Literal["none", "validation", "all"] = "validation"
    group: str | None = None
    time: str | None = None
    repeats: Repeats | None = None
    numbers: Names | None = None
    missing: Markers | dict[str, Markers] | None = None
    dates: DateOrder | None = None
    sheet: str | None = None
    pad_ends: bool | None = None
    edition: Edition = LATEST_EDITION

    @field_validator("arrays", mode="before")
    @classmethod
    def _hold(cls, value: Any) -> Any:
        return value if isinstance(value, Live | str | None) else Live(value)

    @model_validator(mode="before")
    @classmethod
    def _text_is_language(cls, table: Any) -> Any:
        is_text = isinstance(table, Mapping) and table.get("name") == SHAKESPEARE
        return {"task": "language", **table} if is_text else table

    @model_validator(mode="after")
    def _check(self) -> Self:
        known, own = [SAMPLE, *ARCHIVES], self.path or self.arrays
        if self.name is not None and self.name not in known and not self.name.startswith("tfds:") and not own:
            raise SkipjaxError(f"unknown data set {self.name!r}; {suggest(self.name, known)} (your own needs `path`)")
        if self.name == SAMPLE and self.path:
            raise SkipjaxError(f"{SAMPLE} is inside the package and takes no path; remove `name` or `path`")
        if self.path and self.arrays:
            raise SkipjaxError("both `path` and `arrays` are given; remove one")
        if self.name == SHAKESPEARE and self.task != "language":
            raise SkipjaxError(f"{SHAKESPEARE} is a text; remove `task`")
        if self.label_noise and self.task != "classification":
            raise SkipjaxError(f"label_noise swaps classes, and the task is {self.task}; remove it")
        if self.outputs and self.task != "custom":
            raise SkipjaxError(f'{self.task} decides the number of outputs; remove `outputs`, or set task = "custom"')
        if self.target and len(set(self.target)) < len(self.target):
            raise SkipjaxError("`target` names a column twice; name each once")
        if self.task == "classification" and len(self.target or ()) > 1:
            raise SkipjaxError('classification takes one target; name one, or set task = "regression"')
        if self.group and self.time:
            raise SkipjaxError("a split holds out either whole groups or the latest rows; remove `group` or `time`")
        if self.pad_ends is not None and self.pad is None:
            raise SkipjaxError("pad_ends is about the token `pad`; name that token, or remove pad_ends")
        roles = {"target": self.target, "ignore": self.ignore, "group": [self.group], "time": [self.time]}
        pairs = [*itertools.combinations(roles, 2), ("numbers", "categories")]
        roles |= {"numbers": self.numbers, "categories": self.categories}
        for first, second in pairs:
            if both := set(roles[first] or ()) & set(roles[second] or ()) - {None}:
                raise SkipjaxError(f"the column {both.pop()!r} is in both `{first}` and `{second}`; keep one")
        return self

    @property
    def is_public(self) -> bool:
        """Whether it names one of the data sets that skipjax knows, and not the user's own."""
        if self.name is None:
            return not self.path and not self.arrays
        return self.name in (SAMPLE, *ARCHIVES) or self.name.startswith("tfds:")

    @property
    def paths(self) -> dict[str, str]:
        """The files or folders that it names, by their keys."""
        named = {"path": self.path, "validation_path": self.validation_path, "test_path": self.test_path}
        return {key: path for key, path in named.items() if path}

    def takes_validation(self, name: str) -> bool:
        """Say whether to use the validation examples that the data comes with.

        Args:
            name: what to call them in a warning.

        Returns:
            True, unless the study wants none or has them drawn from the training examples.
        """
        if self.validation_path is False and self.validation_size:
            logger.warning(f"{name} is not used; the validation examples are drawn from the training examples")
        return self.validation_path is not False and self.validation_size != 0

    def load(self) -> Dataset:
        """Read the data, then divide it, resize it, add label noise and find the scaling, from training data alone.

        Returns:
            The training, test and any validation examples, as arrays in memory.

        Examples:
            >>> DataSpec(name="fashion-mnist-sample", train_size=100).load().train.x.shape
            (100, 28, 28, 1)
        """
        spec = filled(self, defaults_of(self.edition)["sweep"]["data"])
        source = read(spec)
        # Arrow would keep the memory that held a table's text.
        pyarrow.default_memory_pool().release_unused()
        return _prepared(source, spec)


def _check_source(source: Source, spec: DataSpec) -> None:
    if source.x.ndim != 4 and (spec.resize or spec.augment):
        raise SkipjaxError(f"{source.origin} holds feature vectors, not images; remove data.resize and data.augment")
    if spec.test_share and TEST in source.sizes and not source.is_stream:
        raise SkipjaxError(f"{source.origin} has test examples of its own; remove data.test_share")
    train = source.y[: source.sizes[TRAIN]]
    if spec.task != "custom" and len(train) and (train == train[:1]).all():
        fault = "of one class only; give at least two classes"
        fault = fault if spec.task == "classification" else "whose targets are all the same; give ones that vary"
        raise SkipjaxError(f"{source.origin} has training examples {fault}")


def _prepared(source: Source, spec: DataSpec) -> Dataset:
    _check_source(source, spec)
    if not all(source.sizes.values()):
        raise SkipjaxError(f"{source.origin} has no training or no test examples; give some of each")
    rows, sampling = divide(source, spec)
    if not all(map(len, rows.values())):
        raise SkipjaxError(f"{source.origin} is too small to leave training and test examples; give more")
    x: Any = source.x
    offset, columns = None, source.columns
    known = source.rows[TRAIN] if TEST in source.sizes else np.delete(source.rows[TRAIN], rows[TEST])
    if columns:
        x, offset, columns = table_features(x, columns, rows[TRAIN], known)
    elif not source.vocabulary:
        x, offset = narrowed(x, known, source.origin)
    splits = {part: Split(x[own], source.y[own]) for part, own in rows.items()}
    if isinstance(x, OneHot) and not x.saves_memory:
        splits = {part: Split(np.asarray(split.x), split.y) for part, split in splits.items()}
    if spec.resize:
        splits = {part: Split(resize(split.x, spec.resize), split.y) for part, split in splits.items()}
    train = splits[TRAIN]
    if spec.task == "classification":
        _warn_of_absent_classes(train.y, source.class_names, source.origin)
    if spec.label_noise:
        train = Split(train.x, _with_noise(train.y, len(source.class_names), spec))
    mean, std = (np.zeros(1, np.float32), np.ones(1, np.float32)) if source.vocabulary else moments(train.x)
    features = tuple(name for column in columns for name in column.feature_names)
    return Dataset(
        train=train,
        test=splits[TEST],
        validation=splits.get(VALIDATION),
        classes=spec.outputs or len(source.class_names),
        mean=mean,
        std=std,
        augment=spec.augment,
        description=_description(source.origin, splits, len(features), spec),
        class_names=source.class_names,
        offset=offset,
        task=spec.task,
        vocabulary=source.vocabulary,
        feature_names=features,
        columns=columns,
        sampling=sampling,
        stored_shape=source.stored_shape or source.x.shape[1:],
    )


def _with_noise(labels: np.ndarray, classes: int, spec: DataSpec) -> np.ndarray:
    """Give a share of the examples a wrong label, drawn evenly from the other classes."""
    generator = np.random.default_rng([spec.seed, _LABEL_NOISE_STREAM])
    wrong = generator.permutation(len(labels)) < round(spec.label_noise * len(labels))
    shift = generator.integers(1, classes, len(labels))
    return np.where(wrong, (labels + shift) % classes, labels).astype(np.int32)


def _description(origin: str, splits: Mapping[str, Split], features: int, spec: DataSpec) -> str:
    facts = [
        *(f"{len(splits[part].y):,} {part}" for part in (TRAIN, VALIDATION, TEST) if part in splits),
        spec.task == "language" and f"in rows of {splits[TRAIN].x.shape[1]:,} tokens",
        features and f"{features:,} features",
        spec.resize and f"resized to {spec.resize}x{spec.resize}",
        spec.label_noise and f"label noise {spec.label_noise:g}",
        spec.augment and "cropped and flipped",
    ]
    return f"{origin}: {', '.join(str(fact) for fact in facts if fact)}"


def _warn_of_absent_classes(labels: np.ndarray, names: tuple[str, ...], origin: str) -> None:
    if absent := [names[label] for label in np.flatnonzero(np.bincount(labels, minlength=len(names)) == 0)]:
        logger.warning(
            f"{len(absent):,} of the classes of {origin} have no training example here, such as {absent[0]!r}; "
            "no network can learn those"
        )
