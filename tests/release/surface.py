"""What a program can rely on: public names, signatures, settings and flags, as plain data."""

import dataclasses
import importlib
import inspect

import pydantic
import typer.main

from skipjax.cli import app

MODULES = ["bounds", "checkpoints", "data", "errors", "layers", "linalg", "linalg.dense", "measures", "models"]
MODULES += ["plots", "posterior", "regularizers", "stats", "sweep", "topology", "training"]


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, int | float | str | tuple | list | dict | None) else "an object"


def arguments(function):
    found = inspect.signature(function).parameters.values()
    # Flax adds these two to every module, and they are not ours to keep in place.
    flax_own = ("parent", "name") if "parent" in [argument.name for argument in found] else ()
    return [[one.name, one.kind.name, _default(one.default)] for one in found if one.name not in flax_own]


def settings(table, prefix=""):
    """Every key of a study file, with its default."""
    keys = {}
    for name, field in table.model_fields.items():
        kinds = (field.annotation, *getattr(field.annotation, "__args__", ()))
        inner = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel)]
        keys |= settings(inner[0], f"{prefix}{name}.") if inner else {prefix + name: _default(field.default)}
    return keys


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("skipjax")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")}
    names |= {"__call__"} if any("__call__" in vars(base) for base in ours) else set()
    members = {name: getattr(cls, name, None) for name in sorted(names - {"parent", "scope"})}
    return {
        name: arguments(member) if inspect.isroutine(member) and callable(member) else []
        for name, member in members.items()
    }


def calls():
    """The arguments of every public function, class and method. An attribute has none."""
    found = {}
    for module in (importlib.import_module(f"skipjax.{name}") for name in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            plain = inspect.isclass(value) and issubclass(value, Exception | pydantic.BaseModel)
            found[path] = arguments(value) if callable(value) and not plain else []
            if inspect.isclass(value):
                found |= {f"{path}.{member}": taken for member, taken in _members(value).items()}
    return found


def flags():
    root = typer.main.get_command(app)
    return {
        f"{name} {flag}": [option.param_type_name, option.required, option.multiple, _default(option.default)]
        for name, command in {"skipjax": root, **root.commands}.items()
        for option in command.params
        for flag in option.opts
    }


def surface():
    from skipjax.measures import available
    from skipjax.sweep import CertificateStudy, Study

    keys = {"sweep": settings(Study), "certify": settings(CertificateStudy)}
    return {"calls": calls(), "flags": flags(), "settings": keys, "measures": list(available())}
