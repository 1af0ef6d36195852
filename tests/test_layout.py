"""One package uses another through its export list, and a class name has one meaning."""

import ast
import importlib
from collections import Counter
from pathlib import Path

import skipjax

ROOT = Path(skipjax.__file__).parent
NODES = [(file, node) for file in ROOT.rglob("*.py") for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]


def test_packages_import_only_what_others_export():
    unlisted = []
    for file, node in NODES:
        if not isinstance(node, ast.ImportFrom) or not node.module.startswith("skipjax."):
            continue
        _, package, *inner = node.module.split(".")
        if package in ("_common", "cli", file.relative_to(ROOT).parts[0]) or not (ROOT / package).is_dir():
            continue
        exported = importlib.import_module(f"skipjax.{package}").__all__
        names = inner[:1] or [alias.name for alias in node.names]
        unlisted += [f"{file.relative_to(ROOT)}: {package}.{name}" for name in names if name not in exported]
    assert unlisted == []


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == []
