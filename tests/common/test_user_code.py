import hashlib
import importlib
import os
import subprocess
import sys

import pytest

from skipjax._common.user_code import load
from skipjax.errors import SkipjaxError


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        # Python's cached bytecode goes by size and time, so it would take every version for the first.
        os.utime(folder / name, (1e9, 1e9))
    return folder


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("net:f", {"net.py": "def f(): return 111"}),
        ("test:f", {"test.py": "def f(): return 111"}),
        ("net:f", {"net.py": "import functools\nf = functools.partial(int, '111')"}),
        ("net:f", {"net.py": "from helper import f", "helper.py": "def f(): return 111"}),
        ("net:f", {"net.py": "def f():\n    import helper as h\n    return h.N", "helper.py": "N = 111"}),
        ("net:f", {"net.py": "import lib.deep.n\nf = lambda: lib.deep.n.N", "lib/deep/n.py": "N = 111"}),
        ("p.q.net:f", {"p/q/net.py": "from .. import n\nf = lambda: n.N", "p/__init__.py": "", "p/n.py": "N = 111"}),
        ("p:f", {"p/__init__.py": "from .n import *", "p/n.py": "import p\ndef f(): return 111"}),
    ],
)
def test_an_edit_to_any_file_runs_and_changes_the_digest(tmp_path, path, files):
    edited = {name: text.replace("111", "222") for name, text in files.items()}
    first = load(path, write(tmp_path / "a", files))
    second = load(path, write(tmp_path / "a", edited))
    elsewhere = load(path, write(tmp_path / "b", files))
    assert [found.value() for found in (first, second, elsewhere)] == [111, 222, 111]
    assert first.digest == elsewhere.digest != second.digest


def test_one_file_keeps_the_digest_that_stored_runs_are_named_by(tmp_path):
    text = "import json, numpy, pandas\nf = 1"
    write(tmp_path, {"p/__init__.py": '"""Nets."""', "p/net.py": text, "json.py": "1 / 0", "pandas/log.txt": ""})
    assert load("p.net:f", tmp_path).digest == hashlib.sha256(text.encode()).hexdigest()[:16]


def test_several_files_keep_the_digest_that_stored_runs_are_named_by(tmp_path):
    files = {
        "p/__init__.py": '"""Nets."""',
        "p/net.py": "from . import sizes\ndef f():\n    import lib.helper",
        "p/sizes.py": "N = 1",
        "p/unused.py": "N = 2",
        "lib/helper.py": "N = 3",
    }
    assert load("p.net:f", write(tmp_path, files)).digest == "1e3e2af3d862e313"


def test_a_module_on_the_path_is_read_afresh_and_the_users_own_import_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "src", {"on_the_path.py": "N = 111"}))
    ordinary = importlib.import_module("on_the_path")
    write(tmp_path / "src", {"on_the_path.py": "N = 222"})
    assert (load("on_the_path:N", tmp_path).value, ordinary.N) == (222, 111)
    assert sys.modules.pop("on_the_path") is ordinary


def test_an_earlier_studys_module_never_stands_in_for_a_missing_one(tmp_path):
    load("only_here:N", write(tmp_path / "a", {"only_here.py": "N = 1"}))
    with pytest.raises(SkipjaxError, match="No module named 'only_here'"):
        load("only_here:N", write(tmp_path / "b", {"other.py": ""}))


@pytest.mark.parametrize(("text", "cause"), [("N = 1 / 0", "ZeroDivision"), ("def (", "SyntaxError"), ("", "'N'")])
def test_a_broken_module_gets_one_line_and_can_be_mended(tmp_path, text, cause):
    with pytest.raises(SkipjaxError, match=cause):
        load("net:N", write(tmp_path, {"net.py": text}))
    assert load("net:N", write(tmp_path, {"net.py": "N = 3"})).value == 3


def test_a_script_that_is_edited_while_it_runs_keeps_the_digest_of_what_runs(tmp_path):
    script = (
        "import functools, pathlib\nfrom skipjax._common.user_code import load\nf = functools.partial(int)\n"
        "pathlib.Path(__file__).write_text('')\nprint(load('__main__:f', pathlib.Path.cwd()).digest)"
    )
    write(tmp_path, {"script.py": script})
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == hashlib.sha256(script.encode()).hexdigest()[:16]
