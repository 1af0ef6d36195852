import doctest
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

API = (Path(__file__).parents[1] / "docs/reference/api.md").read_text(encoding="utf-8")
PUBLIC = {
    module: re.findall(r"`(\w+)`", names)
    for module, names in re.findall(r"^\| `(skipjax\.\w+)` \| (.*?) \|", API, re.M)
}
PUBLIC["skipjax.linalg.dense"] = importlib.import_module("skipjax.linalg.dense").__all__


def own_methods(cls):
    for base in cls.__mro__:
        for name, member in vars(base).items():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function) and not name.startswith(("_", "model_")):
                yield from [function] if function.__module__.startswith("skipjax") else []


def public_functions():
    found = {}
    for module, names in PUBLIC.items():
        for value in (getattr(importlib.import_module(module), name) for name in names):
            functions = own_methods(value) if inspect.isclass(value) else [value] * callable(value)
            found |= {f"{one.__module__}.{one.__qualname__}": inspect.unwrap(one) for one in functions}
    return found


FUNCTIONS = public_functions()


def test_every_public_function_describes_each_argument_and_its_result():
    assert len(FUNCTIONS) > 120
    for name, function in FUNCTIONS.items():
        text = inspect.getdoc(function) or ""
        described = re.findall(r"^    \**(\w+):", text.partition("\nArgs:\n")[2].partition("\n\n")[0], re.MULTILINE)
        assert described == [one for one in inspect.signature(function).parameters if one not in ("self", "cls")], name
        assert "\nReturns:\n" in text, name


EXAMPLES = [
    pytest.param(name, marks=[pytest.mark.slow] * name.endswith((".sweep", ".train")))
    for name, function in FUNCTIONS.items()
    if ">>>" in (function.__doc__ or "")
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_gives_what_it_shows(name):
    function = FUNCTIONS[name]
    names = dict(vars(sys.modules[function.__module__]))
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(function), names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
