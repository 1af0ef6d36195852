"""Loading the user's code, named as "module:name", with a digest of exactly the source that runs.

Python imports a module once for each process, so it would miss an edit, and would give a second study the first one's
module of the same name. `load` therefore reads the user's files afresh, digests them, and runs those very bytes as a
private package that is named after the digest. Installed libraries and the running script are imported as usual.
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
# The study's folder that `load` last put on sys.path, if it was not there already.
_added_to_path: list[str] = []


class Loaded(NamedTuple):
    """An object from the user's code. `digest` changes whenever a file that went into it does."""

    value: Any
    digest: str


Loader = Callable[[str], Loaded]


class _SourceFile(NamedTuple):
    """One of the user's files, as it was when it was read."""

    spec: ModuleSpec
    content: bytes
    tree: ast.Module


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _installed(top: str) -> ModuleSpec | None:
    """Where a new process would find this top-level module."""
    return next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)


def _lies_in(folder: Path, top: str) -> bool:
    """Whether the folder holds this top-level module."""
    spec = PathFinder.find_spec(top, [str(folder)])
    if spec is None or top in _NEVER_COPIED:
        return False
    if spec.origin is not None:
        return True
    # As in Python, a folder without __init__.py gives way to an installed module of its name.
    installed = _installed(top)
    return installed is None or installed.origin is None


def _root(top: str, folder: Path) -> Path | None:
    """The folder that holds the user's module, or None if it belongs to a library or is the running script."""
    if top in _NEVER_COPIED:
        return None
    if _lies_in(folder, top):
        return folder
    spec = _installed(top)
    if spec is None:
        return None
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        if not any(map(place.is_relative_to, libraries)) and _lies_in(place.parent, top):
            return place.parent
    return None


def _imported_names(file: _SourceFile, module: str) -> Iterator[str]:
    """Every module that the file's import statements may name, inside functions too."""
    parts = module.split(".")
    package = parts if file.spec.submodule_search_locations else parts[:-1]
    for node in ast.walk(file.tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)


def _specs(root: Path, module: str) -> Iterator[tuple[str, ModuleSpec]]:
    """The modules "a", "a.b" and "a.b.c" under `root`, for "a.b.c", as far as they exist. None of them is run."""
    parts = module.split(".")
    places = [str(root)]
    for count, part in enumerate(parts, 1):
        spec = PathFinder.find_spec(part, places)
        if spec is None:
            return
        yield ".".join(parts[:count]), spec
        places = list(spec.submodule_search_locations or ())


def _read_files(root: Path, module: str) -> tuple[dict[str, _SourceFile], set[str]]:
    """The files of a module and of all that it imports from `root`, and the top-level names that they lie under."""
    files: dict[str, _SourceFile] = {}
    tops = set()
    waiting = [module]
    while waiting:
        wanted = waiting.pop()
        top = wanted.partition(".")[0]
        # A file that is named like a standard module counts only if the study itself names it.
        is_standard = top in sys.stdlib_module_names and top != module.partition(".")[0]
        if is_standard or not _lies_in(root, top):
            continue
        tops.add(top)
        for name, spec in _specs(root, wanted):
            if name not in files and spec.origin:
                content = Path(spec.origin).read_bytes()
                # A compiled module has no source to parse, but must not pass for an empty file.
                tree = ast.parse(content if spec.origin.endswith(".py") else "...", spec.origin)
                files[name] = _SourceFile(spec, content, tree)
                waiting += _imported_names(files[name], name)
    return files, tops


def _holds_code(file: _SourceFile) -> bool:
    """Whether the file has more than a docstring. Many an __init__.py has not."""
    docstrings = 0 if ast.get_docstring(file.tree) is None else 1
    return len(file.tree.body) > docstrings


def _digest_of(files: dict[str, _SourceFile], module: str) -> str:
    """The digest of a module and its imports. Stored runs are named after it, so this rule can never change."""
    digests = {
        name: _digest(files[name].content) for name in sorted(files) if name == module or _holds_code(files[name])
    }
    return digests[module] if digests.keys() == {module} else _digest(str(digests).encode())


class _PrivateImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives Python's import system the `files` that were read, as the modules of `package`."""

    def __init__(self, package: str, root: Path, files: dict[str, _SourceFile], tops: set[str]) -> None:
        self._package = package
        self._root = root
        self._files = files
        self._tops = tops

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if fullname == self._package:
            spec = ModuleSpec(fullname, None)
            spec.submodule_search_locations = [str(self._root)]
            return spec
        package, _, name = fullname.partition(".")
        file = self._files.get(name)
        if package != self._package or file is None or not str(file.spec.origin).endswith(".py"):
            return None
        return importlib.util.spec_from_file_location(
            fullname, file.spec.origin, loader=self, submodule_search_locations=file.spec.submodule_search_locations
        )

    def exec_module(self, module: ModuleType) -> None:
        file = self._files[module.__name__.partition(".")[2]]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(file.tree, str(file.spec.origin), "exec"), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """The `__import__` of the user's files alone, in which `import helpers` gives this package's helpers.

        An import inside a function may run long after the load, when another study or an edit has put other code under
        that name. `sys.modules` holds one module for each name, so it cannot tell which is meant.
        """
        top = name.partition(".")[0]
        if level or top not in self._tops:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]


def _from_files(root: Path, module: str, name: str) -> Loaded:
    files, tops = _read_files(root, module)
    digest = _digest_of(files, module)
    package = "_skipjax_own_" + _digest(f"{root} {module} {digest}".encode())
    if package not in sys.modules:
        sys.meta_path.insert(0, _PrivateImporter(package, root, files, tops))
    return Loaded(getattr(importlib.import_module(f"{package}.{module}"), name), digest)


@functools.cache
def _first_digest(module: ModuleType | None) -> str | None:
    """The digest of a library's module or of the script. Python runs those once, so later edits must not count."""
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
    value = import_object(path)
    named = sys.modules[path.partition(":")[0]]
    defining = inspect.getmodule(value) or named
    # Digest the file that defines the object, unless that is in another package, as it is for a functools.partial.
    related = defining.__name__.partition(".")[0] == named.__name__.partition(".")[0]
    digest = _first_digest(defining if related else named)
    if digest is None:
        raise SkipjaxError(f"{path!r} has no source file, so a change to it would go unseen; move it into a .py file")
    return Loaded(value, digest)


def _put_on_path(folder: Path) -> None:
    """Let code that imports by other means than a statement find this study's folder, and not an earlier one's."""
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
            return _from_files(root, module, name)
    except Exception as error:
        raise _cannot_import(path, error) from error
    return _from_library(path)


def loader(folder: Path) -> Loader:
    """`load` for one sweep or command. It reads each name once, so an edit in the middle changes none of its runs."""
    return functools.cache(functools.partial(load, folder=folder))
