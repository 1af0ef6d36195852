"""A study's [data] table, and the data set that it describes."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow
from pydantic import model_validator

from skipjax._common.defaults import defaults_of, filled
from skipjax._common.live import is_own
from skipjax._common.user_code import Loader, imported
from skipjax.data.archives import ARCHIVES
from skipjax.data.dataset import Dataset, Split
from skipjax.data.features import moments, narrowed, table_features
from skipjax.data.finding import read
from skipjax.data.images import resize
from skipjax.data.keys import SAMPLE, SHAKESPEARE, AllKeys
from skipjax.data.one_hot import OneHot
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source
from skipjax.data.splitting import divide
from skipjax.errors import SkipjaxError, suggest

logger = logging.getLogger("skipjax")
_LABEL_NOISE_STREAM = 2


class DataSpec(AllKeys):
    """Which examples to use, and for what task. `docs/reference/data.md` explains every setting.

    `seed` fixes the split, the subsets and the label noise, which all runs of a study share. From Python, `arrays`
    stands in for a file: a dict named as an npz file is, a pair (x, y), an array of tokens or a pandas table.
    """

    @model_validator(mode="before")
    @classmethod
    def _text_is_language(cls, table: Any) -> Any:
        is_text = isinstance(table, Mapping) and table.get("name") == SHAKESPEARE
        return {"task": "language", **table} if is_text else table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name is not None and not self.is_public and not (self.path or self.arrays or self.source):
            known = [SAMPLE, *ARCHIVES]
            raise SkipjaxError(f"unknown data set {self.name!r}; {suggest(self.name, known)} (your own needs `path`)")
        if self.name == SAMPLE and self.path:
            raise SkipjaxError(f"{SAMPLE} is inside the package and takes no path; remove `name` or `path`")
        if len(given := [key for key in ("path", "arrays", "source") if getattr(self, key)]) > 1:
            raise SkipjaxError(f"both `{given[0]}` and `{given[1]}` are given; remove one")
        for key in ("source", "augment"):
            # In a stored record, an object from Python has its name in angle brackets.
            if isinstance(code := getattr(self, key), str) and not is_own(code) and not code.startswith("<"):
                raise SkipjaxError(f"{key} is {code!r}, which names no code; write module:function")
        if self.name == SHAKESPEARE and self.task != "language":
            raise SkipjaxError(f"{SHAKESPEARE} is a text; remove `task`")
        if self.label_noise and self.task != "classification":
            raise SkipjaxError(f"label_noise swaps classes, and the task is {self.task}; remove it")
        if self.outputs and self.task != "custom":
            raise SkipjaxError(f'{self.task} decides the number of outputs; remove `outputs`, or set task = "custom"')
        return self

    def load(self, code: Loader = imported) -> Dataset:
        """Read the data, then divide it, resize it, add label noise and find the scaling, from training data alone.

        Args:
            code: reads the function that `source` names. By default it is imported.

        Returns:
            The training, test and any validation examples, as arrays in memory.

        Examples:
            >>> DataSpec(name="fashion-mnist-sample", train_size=100).load().train.x.shape
            (100, 28, 28, 1)
        """
        spec = filled(self, defaults_of(self.edition)["sweep"]["data"])
        source = read(spec, code)
        # Arrow would keep the memory that held a table's text.
        pyarrow.default_memory_pool().release_unused()
        return _prepared(source, spec)


def _check_source(source: Source, spec: DataSpec) -> None:
    if source.x.ndim != 4 and (spec.resize or spec.augment is True):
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
    if spec.task == "classification" and not source.stream:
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
        description=_description(source, splits, len(features), spec),
        class_names=source.class_names,
        offset=offset,
        task=spec.task,
        vocabulary=source.vocabulary,
        feature_names=features,
        columns=columns,
        sampling=sampling,
        stored_shape=source.stored_shape or source.x.shape[1:],
        stream=source.stream,
        notation=dataclasses.replace(source.notation, stored_type=source.x.dtype.name),
    )


def _with_noise(labels: np.ndarray, classes: int, spec: DataSpec) -> np.ndarray:
    """Give a share of the examples a wrong label, drawn evenly from the other classes."""
    generator = np.random.default_rng([spec.seed, _LABEL_NOISE_STREAM])
    wrong = generator.permutation(len(labels)) < round(spec.label_noise * len(labels))
    shift = generator.integers(1, classes, len(labels))
    return np.where(wrong, (labels + shift) % classes, labels).astype(np.int32)


def _description(source: Source, splits: Mapping[str, Split], features: int, spec: DataSpec) -> str:
    facts = [f"{len(splits[part].y):,} {part}" for part in (TRAIN, VALIDATION, TEST) if part in splits]
    if source.stream:
        facts[0] = f"{len(source.stream):,} {TRAIN} (scored on {len(splits[TRAIN].y):,})"
    if spec.task == "language":
        facts.append(f"in rows of {splits[TRAIN].x.shape[1]:,} tokens")
    if features:
        facts.append(f"{features:,} features")
    if spec.resize:
        facts.append(f"resized to {spec.resize}x{spec.resize}")
    if spec.label_noise:
        facts.append(f"label noise {spec.label_noise:g}")
    if spec.augment:
        facts.append("cropped and flipped" if spec.augment is True else f"augmented by {spec.augment}")
    return f"{source.origin}: {', '.join(facts)}"


def _warn_of_absent_classes(labels: np.ndarray, names: tuple[str, ...], origin: str) -> None:
    if absent := [names[label] for label in np.flatnonzero(np.bincount(labels, minlength=len(names)) == 0)]:
        logger.warning(
            f"{len(absent):,} of the classes of {origin} have no training example here, such as {absent[0]!r}; "
            "no network can learn those"
        )
