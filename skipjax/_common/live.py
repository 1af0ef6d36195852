"""Objects that a study from Python holds where a file would hold a name: a module, a function or arrays."""

from typing import Annotated, Any

from pydantic import InstanceOf, PlainSerializer

from skipjax._common.user_code import Loaded, Loader


class Live:
    """Wraps an object of the user's, since pydantic would take a dataclass or a tuple apart into its fields.

    `label` is what the user calls it, if anything.
    """

    def __init__(self, value: Any, label: str = "") -> None:
        self.value, self.label = value, label

    def __str__(self) -> str:
        return f"<{getattr(self.value, '__name__', type(self.value).__name__)}>"

    def __repr__(self) -> str:
        return str(self)


def kept_whole(value: Any) -> Any:
    """A validator that wraps in `Live` any value that a TOML file could not hold."""
    return value if isinstance(value, str | int | float | list | dict | Live | None) else Live(value)


def _in_json(value: Any) -> Any:
    return str(value) if isinstance(value, Live) else value


# A name such as "module:function", or the thing itself.
Code = Annotated[str | InstanceOf[Live], PlainSerializer(_in_json, when_used="json")]
# A value that only Python can give, such as arrays.
LiveValue = Annotated[InstanceOf[Live], PlainSerializer(_in_json, when_used="json")]


def is_own(code: str | Live | None) -> bool:
    """Whether this is the user's code, and not the name of something built in."""
    return isinstance(code, Live) or ":" in (code or "")


def loaded(code: str | Live, load: Loader) -> Loaded:
    """The object and its digest. A live one gets no digest: its runs are named after the program that it traces to."""
    return Loaded(code.value, "") if isinstance(code, Live) else load(code)
