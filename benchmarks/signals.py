"""How much of a whole sweep, from an empty cache, goes into recording and drawing its signal.

Two takes of one command differ by more than that, so the time is counted inside one take. Threads train side by side,
so each one's seconds count by its share.
"""

import json
import tempfile
import time

from benchmarks.release import CHECKOUT, output_of

STUDIES = {"quick": [], "deep": [CHECKOUT / "benchmarks/deep.toml"], "tuned": [CHECKOUT / "benchmarks/tuned.toml"]}
COMMAND_LINE = """
import atexit, collections, json, threading, time
from skipjax.cli import main
from skipjax.report import page, signals
from skipjax.training import Trainer

seconds, threads, figures = collections.Counter(), set(), []

def timed(name, function, counts=lambda *_: True):
    def call(*arguments):
        began = time.perf_counter()
        result = function(*arguments)
        seconds[name] += (time.perf_counter() - began) * counts(*arguments)
        if name == "recording":
            threads.add(threading.get_ident())
        return result
    return call

draw = signals.signal_figure
signals.signal_figure = lambda lines: figures.append(draw(lines)) or figures[-1]
Trainer.signal = timed("recording", Trainer.signal)
signals.section = timed("drawing", signals.section)
page._saved = timed("drawing", page._saved, lambda figure, _: figure in figures)
atexit.register(lambda: print(json.dumps({**seconds, "recording": seconds["recording"] / len(threads)})))
main()
"""


def run():
    for name, study in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            printed = output_of(CHECKOUT, folder, "-c", COMMAND_LINE, "sweep", *study, "--out", "out")
            seconds = time.perf_counter() - began
        spent = json.loads(printed.splitlines()[-1])
        yield name, {"seconds": seconds, **spent, "added": sum(spent.values()) / (seconds - sum(spent.values()))}
