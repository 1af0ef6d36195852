import pytest

from skipjax.analysis.findings import Findings
from skipjax.store.results import StoredStudy
from skipjax.sweep import Results, Study, sweep

HOSTILE = '=1+1 </script><img src=x onerror="window.hit=1"> $\\oops$ [bold]|_%'


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    study = {
        "name": HOSTILE,
        "topologies": ["0,0,0", "1,0,0(3)", "1>3,2>4", "3,2,1"],
        "seeds": 2,
        "tune": False,
        "data": {
            "name": "fashion-mnist-sample",
            "train_size": 200,
            "test_size": 100,
            "resize": 8,
            "validation_size": 50,
        },
        "model": {"width": 8},
        "training": {"rate": 0.02, "batch_size": 50, "epochs": 6, "tail_epochs": 0},
        "pairing": "flow",
        "variants": [{"name": HOSTILE}, {"name": "penalised", "topologies": "3,2,1", "training.decorrelation": 1e-3}],
    }
    out = tmp_path_factory.mktemp("report")
    sweep(Study.from_dict(study), out)
    return out


@pytest.fixture(scope="session")
def results(folder):
    return Results(folder)


@pytest.fixture(scope="session")
def findings(folder):
    return Findings(StoredStudy(folder))
