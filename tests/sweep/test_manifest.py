"""A manifest holds each cell's whole configuration, so the same jobs can be made from it alone."""

import pytest

from skipjax.store import Manifest
from skipjax.sweep import Study
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.manifest import manifest_of
from skipjax.sweep.zoo import recorded_study

DATA = {"name": "fashion-mnist-sample", "train_size": 50, "test_size": 20, "validation_size": 10}
STUDIES = {
    "usual": {},
    "first edition": {"edition": 1, "topologies": ["0,0,0", "3,2,1"]},
    "families": {"model": {"depth": 7}, "topologies": ["ours = dense", "random:2", "rezero"], "baseline": "residual"},
    "no skips to place": {"model": {"name": "fcn", "hidden": [4]}, "training": {"steps": 5, "optimizer": "adam"}},
    "masks": {"model": {"name": "resnet18", "width": 2}, "topologies": ["11-01-11-10", "00-00-00-00"]},
    "transformer": {"model": {"name": "vit", "depth": 2}, "topologies": ["residual", "layerscale"]},
    "varied": {
        "topologies": ["residual"],
        "vary": {"training.rate": [0.1, 0.2], "model.depth": [4, 6]},
        "variants": [{"name": "a", "data.label_noise": 0.1}, {"name": "b", "posterior.rank": 2}],
    },
}


@pytest.mark.parametrize("name", STUDIES)
def test_the_recorded_study_has_the_same_runs(name):
    data = DATA | {"edition": STUDIES[name].get("edition", 2)}
    grid = Grid(Study.from_dict({"data": data} | STUDIES[name]))
    stored = Manifest.model_validate_json(manifest_of(grid, "").model_dump_json())
    assert list(Grid(recorded_study(stored)).runs) == list(grid.runs)


def test_a_configuration_has_the_defaults_that_apply_and_no_others():
    grid = Grid(Study.from_dict({"data": DATA, "training": {"steps": 5}}))
    (cell,) = manifest_of(grid, "").cells
    assert (cell.configuration.model["width"], cell.configuration.training["rate"]) == (256, 0.003)
    assert not {"epochs", "log_every"} & cell.configuration.training.keys()
