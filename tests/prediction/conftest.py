import numpy as np
import pandas as pd
import pytest

from skipjax.sweep import Study, sweep


def _table(rows, seed):
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(50, 10, rows).round(2), rng.choice(["red", "=green", "007"], rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D")
    score = size + 10 * (colour == "red") + rng.normal(0, 4, rows)
    return pd.DataFrame(
        {
            "id": [f"p{seed}-{row}" for row in range(rows)],
            "size": size,
            "colour": colour,
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows)),
            "day": day.strftime("%Y-%m-%d"),
            "kind": np.select([score < 48, score < 60], ["=low", "mid"], "high"),
            "price": (1000 * score).round(),
        }
    )


@pytest.fixture(scope="session")
def table():
    """Makes rows with an id, numbers, a category, a gap and a date. Either of the last two columns is a target."""
    return _table


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """Sweeps a small study on this data, into a folder of its own."""

    def run(data, model=None, topologies=("residual",), seeds=2):
        folder = tmp_path_factory.mktemp("sweep")
        study = {"topologies": list(topologies), "seeds": seeds, "tune": False, "measures": [], "data": data}
        training = {"steps": 120, "rate": 0.01, "batch_size": 32}
        sweep(
            Study.from_dict(study | {"model": model or {"width": 12, "depth": 3}, "training": training}),
            folder,
            page=False,
        )
        return folder

    return run


@pytest.fixture(scope="session")
def classifiers(swept, tmp_path_factory):
    """A sweep's folder, whose training table is gone."""
    file = tmp_path_factory.mktemp("data") / "train.csv"
    _table(600, 0).drop(columns="price").to_csv(file, index=False)
    folder = swept({"path": str(file), "target": "kind"}, topologies=["none", "residual"])
    file.unlink()
    return folder
