"""A study's [data] table, and the data set that it describes."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from skipjax.data.archives import ARCHIVES, cache_folder, download, verify
from skipjax.data.arrays import Arrays, given_arrays, read_arrays, stored_arrays
from skipjax.data.dataset import Dataset, Source, Split
from skipjax.data.features import moments
from skipjax.data.folders import read_folder
from skipjax.data.images import resize
from skipjax.data.official import CLASS_NAMES, local_file, read_official
from skipjax.data.tabular import MAX_ROWS, Columns, read_tabular
from skipjax.data.text import read_text, read_tokens
from skipjax.data.tfds import read_tfds
from skipjax.errors import SkipjaxError, suggest
from skipjax.live import Held, Live
from skipjax.settings import Settings, listed
from skipjax.tables import Table, from_columns, read_table

logger = logging.getLogger("skipjax")
SAMPLE, SHAKESPEARE = "fashion-mnist-sample", "tiny-shakespeare"
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
Names = Annotated[list[str], BeforeValidator(listed)]
# The keys that only some kinds of data take.
_KEYS_OF = {
    "a set of labelled images": set[str](),
    "a table": {"target", "ignore", "categories", "decimal", "test_share"},
    "a text": {"context", "unit", "test_share"},
    "a set of token arrays": {"context", "pad", "tokens", "test_share"},
    "a set of arrays": {"tokens", "test_share"},
}


class DataSpec(Settings):
    """Which examples to use, and for what task. `docs/reference/data.md` explains every setting.

    `seed` fixes the split, the subsets and the label noise, which all runs of a study share. From Python, `arrays`
    stands in for a file: a dict named as an npz file is, a pair (x, y), an array of tokens or a pandas table.
    """

    name: str | None = None
    path: str | None = None
    train_size: PositiveInt | None = None
    test_size: PositiveInt | None = None
    validation_size: NonNegativeInt = 0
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
        return self

    def _refuse_keys(self, kind: str, origin: str) -> None:
        for key in sorted(set.union(*_KEYS_OF.values()) - _KEYS_OF[kind]):
            if getattr(self, key) is not None:
                raise SkipjaxError(f"data.{key} does not apply to {origin}, which is read as {kind}; remove it")

    def _from_arrays(self, arrays: Arrays, origin: str) -> Source:
        if self.task == "language":
            self._refuse_keys("a set of token arrays", origin)
            return read_tokens(arrays, origin, self.context, self.pad, self.test_share, self.seed)
        self._refuse_keys("a set of arrays", origin)
        return read_arrays(arrays, origin, self.task, bool(self.tokens), self.test_share, self.seed)

    def _from_table(self, table: Table, origin: str) -> Source:
        self._refuse_keys("a table", origin)
        columns = Columns(self.target or (), self.ignore or (), self.categories or (), self.decimal)
        return read_tabular(table, columns, origin, self.task, self.test_share, self.seed)

    def _from_text(self, file: Path, origin: str) -> Source:
        self._refuse_keys("a text", origin)
        return read_text(file, origin, self.unit, self.context, self.test_share)

    def _from_python(self, given: Any) -> Source:
        origin = self.name or "the given data"
        if not hasattr(given, "columns"):
            return self._from_arrays(given_arrays(given, self.task), origin)
        if not self.target:
            raise SkipjaxError(f"{origin} is a table; name the column to predict in data.target")
        return self._from_table(from_columns(given.to_dict("list")), origin)

    def _from_file(self, file: Path, origin: str) -> Source:
        if file.suffix.lower() != ".npz":
            if self.task == "language":
                return self._from_text(file, origin)
            if self.target:
                return self._from_table(read_table(file, self.target[0], MAX_ROWS), origin)
            if file.suffix.lower() in _TABLE_SUFFIXES:
                raise SkipjaxError(f"{file} is a table; name the column to predict in data.target")
            if file.suffix.lower() == ".txt":
                raise SkipjaxError(f'{file} is text; set data.task = "language", or for a table data.target')
        return self._from_arrays(stored_arrays(file, self.task), origin)

    def _shakespeare(self, path: Path | None) -> Source:
        (archive,), folder = ARCHIVES[SHAKESPEARE], cache_folder(SHAKESPEARE)
        file = path / archive.name if path and path.is_dir() else path
        file = file or local_file(archive, folder) or download(archive, folder)
        verify(archive, file)
        return self._from_text(file, f"{SHAKESPEARE} (official file)")

    def _images(self, path: Path | None, origin: str) -> Source:
        name = self.name or "fashion-mnist"
        if self.task not in ("classification", "custom"):
            raise SkipjaxError(
                f"{origin} holds classes of images, which {self.task} cannot use; set data.path to a file"
            )
        self._refuse_keys("a set of labelled images", origin)
        if name == SAMPLE:
            origin = f"{SAMPLE} (the package's balanced sample of Fashion-MNIST)"
            sample = read_arrays(stored_arrays(Path(__file__).with_name(f"{SAMPLE}.npz"), "classification"), origin)
            return sample._replace(class_names=CLASS_NAMES["fashion-mnist"])
        if name.startswith("tfds:"):
            return read_tfds(name.removeprefix("tfds:"), path, self.resize)
        if path is None:
            return read_official(name, None, self.resize)
        has_archive = any(local_file(archive, path) for archive in ARCHIVES.get(name, ()))
        if has_archive or (self.name in ARCHIVES and not any(path.glob("*[Tt]rain*/*/"))):
            return read_official(name, path, self.resize)
        return read_folder(path, self.resize, origin)

    def _read(self) -> Source:
        path, name = Path(self.path).expanduser() if self.path else None, self.name or "fashion-mnist"
        if self.arrays:
            return self._from_python(self.arrays.value)
        if path and not path.exists() and not name.startswith("tfds:"):
            raise SkipjaxError(f"{path} does not exist; set data.path to a file or a folder")
        if name == SHAKESPEARE:
            return self._shakespeare(path)
        if path is None:
            return self._images(None, name)
        if path.name in [archive.name for archive in ARCHIVES.get(name, ())]:
            path = path.parent
        origin = f"{self.name} (the copy in {path.name}, not checksummed)" if self.name else path.name
        return self._from_file(path, origin) if path.is_file() else self._images(path, origin)

    def load(self) -> Dataset:
        """Read the data, then take subsets, resize, add label noise and find the scaling, from training data alone.

        Returns:
            The training, test and any validation examples, as arrays in memory.

        Examples:
            >>> DataSpec(name="fashion-mnist-sample", train_size=100).load().train.x.shape
            (100, 28, 28, 1)
        """
        train, test, origin, names, offset, vocabulary, features = self._read()
        if not len(train.y) or not len(test.y):
            raise SkipjaxError(f"{origin} has no training or no test examples; give at least five of some class")
        if train.x.ndim != 4 and (self.resize or self.augment):
            raise SkipjaxError(f"{origin} holds feature vectors, not images; remove data.resize and data.augment")
        if self.task != "custom" and (train.y == train.y[:1]).all():
            fault = "of one class only; give at least two classes"
            fault = fault if self.task == "classification" else "whose targets are all the same; give ones that vary"
            raise SkipjaxError(f"{origin} has training examples {fault}")
        train, validation = self._subsets(train, self.train_size, self.validation_size, "train", 0)
        test, _ = self._subsets(test, self.test_size, 0, "test", 1)
        if self.resize:
            train, test, validation = (Split(resize(x, self.resize), y) for x, y in (train, test, validation))
        if train.x.shape[1:] != test.x.shape[1:]:
            shapes = f"{train.x.shape[1:]} in training and {test.x.shape[1:]} in test"
            raise SkipjaxError(f"the examples of {origin} have shape {shapes}; make them alike")
        if self.task == "classification":
            _warn_of_absent_classes(train.y, names, origin)
        if self.label_noise:
            train = Split(train.x, self._corrupt(train.y, len(names)))
        mean, std = (np.zeros(1, np.float32), np.ones(1, np.float32)) if vocabulary else moments(train.x)
        return Dataset(
            train,
            test,
            validation if self.validation_size else None,
            self.outputs or len(names),
            mean,
            std,
            self.augment,
            self._describe(origin, train, test, features),
            names,
            offset,
            self.task,
            vocabulary,
            features,
        )

    def _subsets(self, split: Split, size: int | None, held: int, part: str, stream: int) -> tuple[Split, Split]:
        """The front and the back of one shuffle: smaller subsets lie inside larger ones, and validation stays put.

        Text is not shuffled, so each part is one span.
        """
        total = len(split.y)
        if (size or 1) + held > total:
            keys = f"data.{part}_size" + " plus data.validation_size" * bool(held)
            raise SkipjaxError(f"{keys} asks for more than the {total:,} {part} examples there are; lower it")
        shuffled = self.task != "language"
        order = np.random.default_rng([self.seed, stream]).permutation(total) if shuffled else np.arange(total)
        return split.take(np.sort(order[: size or total - held])), split.take(np.sort(order[total - held :]))

    def _corrupt(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """Give that share of the examples a wrong label, drawn evenly from the other classes."""
        generator = np.random.default_rng([self.seed, 2])
        wrong = generator.permutation(len(labels)) < round(self.label_noise * len(labels))
        shift = generator.integers(1, classes, len(labels))
        return np.where(wrong, (labels + shift) % classes, labels).astype(np.int32)

    def _describe(self, origin: str, train: Split, test: Split, features: tuple[str, ...]) -> str:
        facts = [
            f"{len(train.y):,} train",
            self.validation_size and f"{self.validation_size:,} validation",
            f"{len(test.y):,} test",
            self.task == "language" and f"in rows of {train.x.shape[1]:,} tokens",
            features and f"{len(features):,} features",
            self.resize and f"resized to {self.resize}x{self.resize}",
            self.label_noise and f"label noise {self.label_noise:g}",
            self.augment and "cropped and flipped",
        ]
        return f"{origin}: {', '.join(str(fact) for fact in facts if fact)}"


def _warn_of_absent_classes(labels: np.ndarray, names: tuple[str, ...], origin: str) -> None:
    if absent := [names[label] for label in np.setdiff1d(np.arange(len(names)), labels)]:
        logger.warning(
            f"{len(absent):,} of the classes of {origin} have no training example here, such as {absent[0]!r}; "
            "no network can learn those"
        )
