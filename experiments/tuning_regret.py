"""How close tuning comes to an exhaustive grid of rates and merges, in ten varied cases.

    python experiments/tuning_regret.py DATA RUNS OUT.csv

DATA holds mnist.npz, cifar10-subset.npz, adult.csv and tiny-shakespeare.txt. The tuning and the grid each pick a
setting on validation data, with the same seed. Each pick is then scored on test data, over four other seeds. So is a
rival that tunes nothing: the balanced merge at the optimiser's usual rate.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from skipjax._common.progress import unwatched
from skipjax.store import run_name
from skipjax.sweep import Study
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.study import cells_of
from skipjax.sweep.planning.tasks import Tasks
from skipjax.sweep.planning.tuning import MERGES, Tuning, mean_score, tuning_seeds
from skipjax.sweep.session import Session
from skipjax.sweep.sweeping import tune

# Times the usual rate, from a sixteenth to 32.
FACTORS = 2.0 ** np.arange(-4, 6)


def cases(folder):
    fashion = {"name": "fashion-mnist", "train_size": 10_000, "validation_size": 3000, "test_size": 5000, "resize": 14}
    tiny = fashion | {"resize": 8}
    mnist = {"path": str(folder / "mnist.npz"), "train_size": 10_000, "validation_size": 3000, "resize": 14}
    cifar = {"path": str(folder / "cifar10-subset.npz"), "resize": 8}
    adult = {"path": str(folder / "adult.csv"), "target": pd.read_csv(folder / "adult.csv", nrows=1).columns[-1]}
    text = {"path": str(folder / "tiny-shakespeare.txt"), "task": "language", "context": 32, "train_size": 4000}
    text |= {"validation_size": 600, "test_size": 600}
    usual, sgd, muon = {"steps": 1000, "batch_size": 64}, {"optimizer": "sgd"}, {"optimizer": "muon"}
    short = {"steps": 400, "batch_size": 32}
    return {
        "Fashion-MNIST, 24 layers": (fashion, {"depth": 24, "width": 32}, "residual:2", usual),
        "Fashion-MNIST, 12 layers, SGD": (fashion, {"depth": 12, "width": 32}, "none", usual | sgd),
        "Fashion-MNIST, 12 layers, a design": (fashion, {"depth": 12, "width": 32}, "rezero", usual),
        "MNIST, 14 layers": (mnist, {"depth": 14, "width": 32}, "dense", usual),
        "MNIST, 8 layers, Muon": (mnist, {"depth": 8, "width": 32}, "random-1", usual | muon),
        "CIFAR-10, width 128": (cifar, {"depth": 6, "width": 128}, "unet", usual),
        "census table": (adult, {"depth": 8, "width": 32}, "residual", usual),
        "Fashion-MNIST, cnn, SGD": (tiny, {"name": "cnn", "width": 8, "batch_norm": True}, "residual", short | sgd),
        "Fashion-MNIST, vit": (tiny, {"name": "vit", "depth": 2, "width": 16}, "residual", short),
        "Shakespeare, gpt": (text, {"name": "gpt", "depth": 2, "width": 16}, "residual", short | {"batch_size": 16}),
    }


def compared(data, model, topology, training, out):
    study = Study(topologies=[topology], data=data, model=model, training=training, choose_by="error")
    session = Session(study, out, "tuning_regret.py")
    study, tasks = session.study, Tasks.of(session.study)
    (cell,) = cells_of(study, tasks.load)
    trying = study.model_copy(update={"seeds": tuning_seeds(study)})
    tuning = Tuning(trying, tasks, [cell])
    tune(tuning, session, "tuning", unwatched, 1)
    (tuned,) = tuning.tuned()

    def scored(study, cells):
        grid = Grid(study, tasks, [dataclasses.replace(cell, is_trial=True) for cell in cells])
        return grid, session.scores(grid, "grid", unwatched, 1)

    usual, merges = cell.setup.training.peak_rate, MERGES if cell.merge else [None]
    every = [cell.at(float(usual * factor), merge) for merge in merges for factor in FACTORS]
    grid, metrics = scored(trying, every)
    best = every[np.argmin([mean_score(grid, job, metrics, "error") for job in grid.job_ids])]
    picks = {"tuned": tuned, "grid": best, "untuned": cell.at(usual, merges[-1])}
    grid, metrics = scored(study, list(picks.values()))
    row = {"topology": topology, "runs spent": round(tuned.tuned.spent, 1), "settled": not tuned.tuned.untried_rates}
    for (name, pick), job in zip(picks.items(), grid.job_ids, strict=True):
        # A run that diverged counts as always wrong.
        errors = [metrics[run_name(job, seed)].get("test_error", 1.0) for seed in study.seeds]
        row |= {
            name: round(100 * np.mean(errors), 2),
            f"{name} at": f"{pick.setup.training.peak_rate:g} {pick.merge or ''}",
        }
    return row | {"regret": round(row["tuned"] - row["grid"], 2)}


if __name__ == "__main__":
    folder, runs, out = map(Path, sys.argv[1:])
    rows = []
    for number, (name, case) in enumerate(cases(folder.absolute()).items()):
        rows.append({"case": name} | compared(*case, runs / f"tuning-{number}"))
        print(rows[-1], flush=True)
        pd.DataFrame(rows).to_csv(out, index=False)
