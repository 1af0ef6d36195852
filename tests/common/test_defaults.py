import pytest

from skipjax._common import defaults
from skipjax._common.defaults import LATEST_EDITION, defaults_of, departures, filled
from skipjax.models.catalogue import FAMILIES
from skipjax.store.files import digest
from skipjax.sweep import CertificateStudy, Study
from skipjax.sweep.planning.grid import Grid
from skipjax.training import Recipe

LATEST = defaults_of(LATEST_EDITION)
# These say how a study runs or is shown, and decide no result.
UNRECORDED = {"name", "edition", "execution", "slurm", "vary", "variants", "filter_heatmaps"}
TINY = {"data": {"name": "fashion-mnist-sample", "train_size": 50, "test_size": 10}, "seeds": 1}


def test_a_default_changes_only_with_a_new_edition():
    assert Study(posterior={}).model_dump(exclude=UNRECORDED) == LATEST["sweep"]
    assert CertificateStudy().model_dump(exclude=UNRECORDED) == LATEST["certificate"]
    assert {name: family.defaults for name, family in FAMILIES.items()} == LATEST["networks"]


def test_the_first_editions_values_are_those_of_its_release():
    """A new key may be added to the table, and then to this digest. No value may change."""
    assert digest(defaults.FIRST)[:16] == "90a26932bf5d70ac"


def test_keys_that_were_filled_in_do_not_count_as_typed():
    recipe = filled(Recipe(steps=5, rate=0.1), {"epochs": 3, "rate": 0.5, "momentum": 0.5})
    assert (recipe.epochs, recipe.rate, recipe.momentum) == (3, 0.1, 0.5)
    assert recipe.model_fields_set == {"steps", "rate"}
    assert departures({"a": {"b": 1, "c": 2}, "d": {"e": 3}}, {"a": {"b": 1, "c": 0}, "d": {"e": 3}}) == {"a": {"c": 2}}


@pytest.mark.parametrize(
    ("changes", "entry"),
    [
        ({"sweep": {"training": {"rate": 0.5}}}, {"training": {"rate": 0.5}}),
        ({"networks": {"mlp": {"merge": "mean"}}}, {"model": {"name": "mlp", "merge": "mean"}}),
        # This key does not apply to a run of so many steps.
        ({"sweep": {"training": {"epochs": 3}}}, {}),
    ],
)
def test_a_changed_default_enters_the_identity_of_the_runs_that_it_changes(monkeypatch, changes, entry):
    study = Study.from_dict(TINY | {"training": {"steps": 5}})
    before = Grid(study).jobs[0].identity
    monkeypatch.setattr(defaults, "CHANGES", {2: defaults.overlaid(defaults.CHANGES[2], changes)})
    assert Grid(study).jobs[0].identity == defaults.overlaid(before, entry)
