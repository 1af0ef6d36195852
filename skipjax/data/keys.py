"""The keys of a study's [data] table. Each kind of data has its own, and its reader sees no others."""

import itertools
import logging
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from skipjax._common.defaults import LATEST_EDITION, Edition
from skipjax._common.live import Code, Live, LiveValue, kept_whole
from skipjax._common.settings import Settings, listed
from skipjax.data.archives import ARCHIVES
from skipjax.data.notation import DateOrder
from skipjax.data.repeats import Repeats
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
SAMPLE, SHAKESPEARE = "fashion-mnist-sample", "tiny-shakespeare"
MAX_VOCABULARY = 1_000_000
Names = Annotated[list[str], BeforeValidator(listed)]
Markers = list[str | int | float]


class CommonKeys(Settings):
    """The keys of every kind of data. A public set of images has no others."""

    kind: ClassVar[str] = "a public set of images"

    name: str | None = None
    path: str | None = None
    arrays: LiveValue | None = None
    source: Code | None = None
    task: Literal["classification", "regression", "language", "custom"] = "classification"
    outputs: PositiveInt | None = None
    train_size: PositiveInt | None = None
    test_size: PositiveInt | None = None
    validation_size: NonNegativeInt | Literal["auto"] | None = None
    stratify: Literal["none", "validation", "all"] = "validation"
    repeats: Repeats | None = None
    resize: PositiveInt | None = None
    label_noise: float = Field(0.0, ge=0, le=1)
    augment: bool | Code = False
    seed: NonNegativeInt = 0
    edition: Edition = LATEST_EDITION

    @field_validator("validation_size", mode="wrap")
    @classmethod
    def _count_or_auto(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise SkipjaxError(f'{value!r} is no size; give a number of examples, 0 for none, or "auto"') from None

    _keep_whole = field_validator("augment", mode="before")(kept_whole)

    @field_validator("arrays", "source", mode="before")
    @classmethod
    def _hold(cls, value: Any) -> Any:
        return value if isinstance(value, Live | str | None) else Live(value)

    @property
    def is_public(self) -> bool:
        """Whether it names one of the data sets that skipjax knows, and not the user's own."""
        if self.name is None:
            return not self.path and not self.arrays and not self.source
        return self.name in (SAMPLE, *ARCHIVES) or self.name.startswith("tfds:")


class SplitKeys(CommonKeys):
    """For data whose test and validation examples the user provides, or has drawn."""

    test_share: float | None = Field(None, gt=0, lt=1)
    validation_path: str | Literal[False] | None = None
    test_path: str | Literal[False] | None = None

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


class FolderKeys(SplitKeys):
    kind = "a folder of images"

    group: str | None = None


class RowKeys(SplitKeys):
    """For data whose examples may come with a group or a time."""

    group: str | None = None
    time: str | None = None

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if self.group and self.time:
            raise SkipjaxError("a split holds out either whole groups or the latest rows; remove `group` or `time`")
        return self


class ArrayKeys(RowKeys):
    kind = "a set of arrays"

    tokens: bool | None = None
    numbers: Names | None = None


class TableKeys(RowKeys):
    kind = "a table"

    target: Names | None = Field(None, min_length=1)
    ignore: Names | None = None
    categories: Names | None = None
    numbers: Names | None = None
    missing: Markers | dict[str, Markers] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: DateOrder | None = None
    sheet: str | None = None

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if self.target and len(set(self.target)) < len(self.target):
            raise SkipjaxError("`target` names a column twice; name each once")
        if self.task == "classification" and len(self.target or ()) > 1:
            raise SkipjaxError('classification takes one target; name one, or set task = "regression"')
        roles = {"target": self.target, "ignore": self.ignore, "group": [self.group], "time": [self.time]}
        pairs = [*itertools.combinations(roles, 2), ("numbers", "categories")]
        roles |= {"numbers": self.numbers, "categories": self.categories}
        for first, second in pairs:
            if both := set(roles[first] or ()) & set(roles[second] or ()) - {None}:
                raise SkipjaxError(f"the column {both.pop()!r} is in both `{first}` and `{second}`; keep one")
        return self


class StreamKeys(SplitKeys):
    """For a stream of tokens, which is cut into rows."""

    context: PositiveInt | None = None


class TextKeys(StreamKeys):
    kind = "a text"

    unit: Literal["characters", "bytes"] | None = None


class TokenFileKeys(StreamKeys):
    kind = "a stream of tokens"

    tokenizer: str | None = None
    vocabulary: int | None = Field(None, ge=2, le=MAX_VOCABULARY)
    token_bits: Literal[16, 32, 64] | None = None


class TokenKeys(StreamKeys, RowKeys):
    kind = "a set of token arrays"

    tokens: bool | None = None
    pad: int | None = None
    pad_ends: bool | None = None

    @model_validator(mode="after")
    def _check_padding(self) -> Self:
        if self.pad_ends is not None and self.pad is None:
            raise SkipjaxError("pad_ends is about the token `pad`; name that token, or remove pad_ends")
        return self


class IndexedKeys(TokenFileKeys):
    kind = "a source of items"

    target: Names | None = Field(None, min_length=1)
    ignore: Names | None = None
    tokens: bool | None = None
    pad: int | None = None


class AllKeys(TableKeys, TokenKeys, IndexedKeys, TextKeys, ArrayKeys, FolderKeys):
    """The keys of every kind together, since only the files show which kind they are."""


def refuse_other_keys(spec: AllKeys, keys: type[CommonKeys], origin: str) -> None:
    """Call this once `origin` has turned out to be of the kind that takes these `keys`."""
    for key in sorted(AllKeys.model_fields.keys() - keys.model_fields.keys()):
        if (value := getattr(spec, key)) is not None and value is not False:
            raise SkipjaxError(f"data.{key} does not apply to {origin}, which is read as {keys.kind}; remove it")
