import json
from pathlib import Path

from skipjax.store import upgrades
from skipjax.store.folder import Store
from skipjax.store.records import Manifest

RELEASES = Path(__file__).parents[1] / "release"


def test_an_old_manifest_gets_each_cells_whole_configuration():
    stored = json.loads((RELEASES / "0.2.0/table/study.json").read_text())
    stored["cells"][0]["settings"] = {
        "training.rate": 0.7,
        "model.args.size": 3,
        "posterior.full": True,
        "variant": "a",
    }
    first, second, *_ = Manifest(**upgrades.manifest(stored)).cells
    assert (first.configuration.training["rate"], first.configuration.model["args"]) == (0.7, {"size": 3})
    assert first.configuration.posterior["full"] and first.configuration.posterior["snapshots"] == 2400
    assert second.configuration.posterior is None and "args" not in second.configuration.model
    assert (second.configuration.model["merge"], second.configuration.data["edition"]) == ("sum", 1)


def test_an_old_search_keeps_its_baseline_and_its_score():
    manifest = Store(RELEASES / "0.2.0/search").manifest()
    assert [cell.is_baseline for cell in manifest.cells] == [True, False]
    assert (manifest.score, manifest.edition) == (manifest.metric, 1)


def test_the_note_of_a_failed_posterior_becomes_its_fault():
    assert upgrades.run_result({"posterior": {"note": "why"}}) == {"posterior": None, "posterior_fault": "why"}


def test_tried_becomes_attempts():
    stored = {"settings": {"prior": {"tried": 3}, "posterior": {"steps": 5}}}
    assert upgrades.certificate_identity(stored) == {"settings": {"attempts": 3, "posterior": {"steps": 5}}}
    stored = {"settings": {"compression": {"tried": 2, "steps": 9}}}
    assert upgrades.certificate_identity(stored) == {"settings": {"attempts": 2, "compression": {"steps": 9}}}
