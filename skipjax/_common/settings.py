"""Validated settings, read from TOML, with errors of one line."""

import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from skipjax.errors import SkipjaxError, suggest

_DEEPEST, _MOST_DIGITS = 32, 40
_TOO_DEEP = f"lists or tables are nested more than {_DEEPEST} deep; flatten them"
_TOO_LONG = f"a whole number has more than {_MOST_DIGITS} digits; correct it"


class Settings(pydantic.BaseModel):
    """A frozen table of settings that refuses unknown keys and values of the wrong type."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """Make the settings from a dict.

        Args:
            table: the keys and values, laid out as in the TOML file.

        Returns:
            The checked settings.

        Raises:
            SkipjaxError: a key is unknown, or a value is not allowed.
        """
        return cls._validated(table, None)

    @classmethod
    def _validated(cls, table: Mapping[str, Any], folder: Path | None) -> Self:
        """Validators get `folder`, where the file lies, as their context."""
        _check_size(table)
        try:
            return cls.model_validate(dict(table), context=folder)
        except pydantic.ValidationError as error:
            raise SkipjaxError(_explain(cls, error)) from None

    @classmethod
    def from_toml(cls, path: str | Path) -> Self:
        """Read the settings from a TOML file.

        Args:
            path: the file.

        Returns:
            The checked settings.

        Raises:
            SkipjaxError: a key is unknown, or a value is not allowed.
        """
        try:
            table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            if not table:
                raise SkipjaxError("the file sets nothing; write the study's settings in it")
            return cls._validated(table, Path(path).absolute().parent)
        except OSError as error:
            raise SkipjaxError(f"cannot read {path} ({error.strerror}); give the path of a TOML file") from None
        except UnicodeDecodeError:
            raise SkipjaxError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise SkipjaxError(f"{path} is not valid TOML: {error}; correct that line") from None
        except SkipjaxError as error:
            raise SkipjaxError(f"{path}: {error}") from None
        except RecursionError:
            raise SkipjaxError(f"{path}: {_TOO_DEEP}") from None
        except ValueError:
            raise SkipjaxError(f"{path}: {_TOO_LONG}") from None


def listed(value: Any) -> Any:
    """For a validator: one name may stand for a list of one."""
    return [value] if isinstance(value, str) else value


def _check_size(value: Any, depth: int = 0) -> None:
    """Refuse what would overflow the stack or could not be printed."""
    if depth > _DEEPEST:
        raise SkipjaxError(_TOO_DEEP)
    if isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS:
        raise SkipjaxError(_TOO_LONG)
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_size(item, depth + 1)


def _tables(table: type[Settings]) -> dict[str, type[Settings]]:
    return {
        name: kind
        for name, field in table.model_fields.items()
        for kind in (field.annotation, *typing.get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, Settings)
    }


def _unknown_key(root: type[Settings], location: list[str]) -> str:
    *parents, key = location
    table = root
    for name in parents:
        table = _tables(table).get(name, table)
    homes = [f"under [{name}]" for name, other in _tables(root).items() if key in other.model_fields]
    if key in root.model_fields:
        homes = ["above the first [table]"]
    fix = f"move it {' or '.join(homes)}" if homes else suggest(key, table.model_fields)
    return f"unknown key {'.'.join(location)!r}; {fix}"


def _explain(root: type[Settings], error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    location = [part for part in problem["loc"] if isinstance(part, str)]
    if problem["type"] != "extra_forbidden" and location[-1:] == ["str"]:
        # That is the first branch of a union, and no key.
        location.pop()
    where = ".".join(location)
    if problem["type"] == "extra_forbidden":
        return _unknown_key(root, location)
    if problem["type"] == "value_error":
        return f"{where + ': ' if where else ''}{problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"the key {where!r} is missing; add it"
    if problem["type"] == "model_type":
        return f"{where} is {problem['input']!r}; it should be a table, written [{where}] with its keys below"
    return f"{where} is {problem['input']!r}; {problem['msg'].replace('Input should', 'it should')}"
