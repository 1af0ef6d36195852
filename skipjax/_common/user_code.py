"""The user's own code, named as "module:name", together with a digest of exactly the source that runs.

Python imports a name once for each process, whatever is edited afterwards and whichever study asks. So the user's
files are read afresh, and those very bytes are run as a private package that is named after their digest.
"""

import ast
import builtins
import functools
import hashlib
import importlib
import importlib.abc
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from skipjax.errors import SkipjaxError, first_line

# A second copy of one of these would have classes that the first does not recognise.
_NEVER_COPIED = {"__main__", "skipjax", "jax", "flax", "optax", "numpy"}
_added_to_path: list[str] = []


class Loaded(NamedTuple):
    """An object from the user's code. `digest` changes whenever a file that went into it does."""

    value: Any
    digest: str


Loader = Callable[[str], Loaded]


class _Source(NamedTuple):
    spec: ModuleSpec
    content: bytes
    tree: ast.Module


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_regular(spec: ModuleSpec | None) -> bool:
    """A folder without __init__.py is found too, but gives way to any real module of its name."""
    return spec is not None and spec.origin is not None


def _installed(top: str) -> ModuleSpec | None:
    """Where a new process would find this top-level module."""
    return next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)


def _lies_in(root: Path, top: str) -> bool:
    spec = None if top in _NEVER_COPIED else PathFinder.find_spec(top, [str(root)])
    return _is_regular(spec) or (spec is not None and not _is_regular(_installed(top)))


def _root(top: str, folder: Path) -> Path | None:
    """The folder that holds the user's module, or None if it belongs to a library or is the running script."""
    if _lies_in(folder, top):
        return folder
    spec = None if top in _NEVER_COPIED else _installed(top)
    places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for place in map(Path, places):
        if not any(map(place.is_relative_to, libraries)) and _lies_in(place.parent, top):
            return place.parent
    return None


def _imported_names(source: _Source, name: str) -> Iterator[str]:
    """Every module that a file's import statements may name, inside functions too."""
    package = name if source.spec.submodule_search_locations else name.rpartition(".")[0]
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level and package else []
            base = ".".join([*parents, *filter(None, [node.module])])
            yield from (f"{base}.{alias.name}".lstrip(".") for alias in node.names)


class _Snapshot(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """One module and all that it imports from the same folder, as they are at this moment."""

    def __init__(self, root: Path, module: str) -> None:
        self._root, self._module = root, module
        self._sources: dict[str, _Source] = {}
        self._tops: set[str] = set()
        self._read(module)
        # An __init__.py that holds at most a docstring computes nothing.
        digests = {
            name: _digest(source.content)
            for name, source in sorted(self._sources.items())
            if name == module or len(source.tree.body) > (ast.get_docstring(source.tree) is not None)
        }
        self.digest = digests[module] if digests.keys() == {module} else _digest(str(digests).encode())
        self._package = f"_skipjax_own_{_digest(f'{root} {module} {self.digest}'.encode())}"

    def _read(self, module: str) -> None:
        parts, places = module.split("."), [str(self._root)]
        standard = parts[0] in sys.stdlib_module_names and parts[0] != self._module.partition(".")[0]
        if standard or not _lies_in(self._root, parts[0]):
            return
        self._tops.add(parts[0])
        for count, part in enumerate(parts, 1):
            name, spec = ".".join(parts[:count]), PathFinder.find_spec(part, places)
            if spec is None:
                return
            if name not in self._sources and spec.origin:
                content = Path(spec.origin).read_bytes()
                tree = ast.parse(content if spec.origin.endswith(".py") else "...", spec.origin)
                self._sources[name] = _Source(spec, content, tree)
                for other in _imported_names(self._sources[name], name):
                    self._read(other)
            places = list(spec.submodule_search_locations or ())

    def module(self) -> ModuleType:
        if self._package not in sys.modules:
            sys.meta_path.insert(0, self)
        return importlib.import_module(f"{self._package}.{self._module}")

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if fullname == self._package:
            spec = ModuleSpec(fullname, None)
            spec.submodule_search_locations = [str(self._root)]
            return spec
        source = self._sources.get(name) if package == self._package else None
        if source is None or not str(source.spec.origin).endswith(".py"):
            return None
        places = source.spec.submodule_search_locations
        return importlib.util.spec_from_file_location(
            fullname, source.spec.origin, loader=self, submodule_search_locations=places
        )

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__.partition(".")[2]]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source.tree, str(source.spec.origin), "exec"), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """`import helpers` in one of these files means this snapshot's helpers."""
        top = name.partition(".")[0]
        if level or top not in self._tops:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]


@functools.cache
def _first_digest(module: ModuleType | None) -> str | None:
    """Of a module that is never run again, so that its file as first seen is the one that counts."""
    file = Path(getattr(module, "__file__", None) or "")
    return _digest(file.read_bytes()) if file.is_file() else None


# The script may be edited while it runs, so its digest is taken as early as can be.
_first_digest(sys.modules.get("__main__"))


def _cannot_import(path: str, error: Exception) -> SkipjaxError:
    return SkipjaxError(
        f"cannot import {path!r} ({first_line(error)}); "
        "write 'module:name', with the module installed or beside the study"
    )


def import_object(path: str) -> Any:
    """The object that "package.module:name" names, by Python's ordinary import."""
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        # The user's module can raise anything.
        raise _cannot_import(path, error) from error


def imported(path: str) -> Loaded:
    """As `import_object`, for work that is not stored and so needs no digest."""
    return Loaded(import_object(path), "")


def _from_library(path: str) -> Loaded:
    value, named = import_object(path), sys.modules[path.partition(":")[0]]
    defining = inspect.getmodule(value) or named
    # functools.partial(...) is defined in functools, which says nothing of its arguments.
    related = defining.__name__.partition(".")[0] == named.__name__.partition(".")[0]
    digest = _first_digest(defining if related else named)
    if digest is None:
        raise SkipjaxError(f"{path!r} has no source file, so a change to it would go unseen; move it into a .py file")
    return Loaded(value, digest)


def _put_on_path(folder: Path) -> None:
    """For code that imports by other means than an import statement. An earlier study's folder is taken off."""
    sys.path[:] = [entry for entry in sys.path if entry not in _added_to_path]
    _added_to_path[:] = [] if str(folder) in sys.path else [str(folder)]
    sys.path += _added_to_path
    importlib.invalidate_caches()


def load(path: str, folder: Path) -> Loaded:
    """The object that "package.module:name" names, as its files are now. A module in `folder` comes first."""
    module, _, name = path.partition(":")
    _put_on_path(folder)
    try:
        root = _root(module.partition(".")[0], folder)
        if root is not None:
            snapshot = _Snapshot(root, module)
            return Loaded(getattr(snapshot.module(), name), snapshot.digest)
    except Exception as error:
        raise _cannot_import(path, error) from error
    return _from_library(path)


def loader(folder: Path) -> Loader:
    """`load` for one piece of work, which reads each name once however often it asks."""
    return functools.cache(functools.partial(load, folder=folder))
