import pytest

from skipjax.sweep import Study
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.manifest import manifest_of

SAMPLE = '\n[data]\nname = "fashion-mnist-sample"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3\nsedes = 1", "unknown key 'seed'"),
        ("[training]\nepoch = 3", "unknown key 'training.epoch'; did you mean 'epochs'?"),
        ("", "sets nothing"),
        ("width = 3", "move it under [model]"),
        ("[model]\nseeds = 3", "move it above the first [table]"),
        ('model = "mlp"', "it should be a table"),
        ('[training]\nrate = "0.1"', "training.rate is '0.1'; it should be a valid number"),
        ("[training]\nrate = nan", "finite"),
        ("[training]\nepochs = true", "valid integer"),
        ("[training]\nrate = 0,1", "not valid TOML"),
        pytest.param("seeds = " + "[" * 2000 + "]" * 2000, "nested more than 32 deep", id="deep lists"),
        pytest.param("vary" + ".a" * 900 + " = 1", "nested more than 32 deep", id="deep keys"),
        pytest.param("seeds = " + "9" * 5000, "more than 40 digits", id="long decimal"),
        pytest.param("seeds = 0x" + "f" * 5000, "more than 40 digits", id="long hexadecimal"),
        pytest.param(f'topologies = "1>{"9" * 5000}"', "unknown topology", id="long topology"),
        ("seeds = 0", "give a count from 1"),
        ("seeds = [1, -1]", "whole numbers from 0"),
        ('seeds = 90000\ntopologies = "all"', "more than 100,000 runs"),
        ("topologies = []", "at least 1 item"),
        ('topologies = ["9,9,9"]', "unknown topology '9,9,9'"),
        ('topologies = ["4>2"]', "the skip 4>2 is impossible"),
        ('measures = ["pbgk"]', "unknown measure 'pbgk'; did you mean 'pbgc'?"),
        ('[data]\nname = "cifar-10"', "did you mean 'cifar10'?"),
        ('[data]\npath = "nowhere.npz"', "nowhere.npz does not exist"),
        ("[vary]\nrate = [1]", "cannot vary 'rate'"),
        ("[vary]\ntraining.rate = 0.1", "give a list"),
        ("[vary]\ntraining.rate = [0.1, -1]", "greater than 0"),
        ("[vary]\nmodel.width = [4]\n[[variants]]\nmodel.width = 8", "both in [vary] and in a variant"),
        ("[[variants]]\nseeds = 3", "unknown key 'seeds'"),
        ('[model]\nname = "flax.linen:Dense"\nargs = {features = 10}' + SAMPLE, "a logit for each class"),
    ],
)
def test_a_bad_study_gets_one_line_and_nothing_is_written(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    code, _, error = cli("sweep", tmp_path / "bad.toml", "--out", tmp_path / "out")
    assert (code, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_a_study_as_windows_saves_it(cli, tmp_path):
    file, text = tmp_path / "study.toml", 'name = "étude"\r\nseeds = 2\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    assert (Study.from_toml(file).name, Study.from_toml(file).seeds) == ("étude", [0, 1])
    file.write_bytes(text.encode("utf-16"))
    assert "save it as UTF-8" in cli("sweep", file).err


def test_variants_cross_with_vary_and_repeats_are_trained_once(tmp_path):
    (tmp_path / "study.toml").write_text(
        SAMPLE + '[vary]\n"training.decorrelation" = [0, 1e-4]\ntraining.cross_layer = [false, true]\n'
        '[[variants]]\nname = "skip"\ntopologies = ["none", "1>4"]\nmodel.width = 4\n'
        '[[variants]]\nname = "plain"\nmodel = {name = "fcn3"}\n'
    )
    labels = [cell.label for cell in manifest_of(Grid(Study.from_toml(tmp_path / "study.toml")), "").cells]
    assert len(labels) == len(set(labels)) == 9
    assert labels[5] == "skip decorrelation=0.0001 cross_layer=True 1,0,0(3)"
    assert labels[6] == "plain decorrelation=0.0 cross_layer=False"


def test_the_quick_study_is_the_named_topologies_on_the_embedded_sample():
    jobs = Grid(Study.quick())
    assert (len(jobs.jobs), len(jobs.runs), len({job.gated for job in jobs.jobs})) == (26, 104, 1)


def test_a_network_too_large_for_memory_is_refused_at_once(cli, tmp_path):
    (tmp_path / "huge.toml").write_text("model.width = 5_000_000" + SAMPLE)
    code, _, error = cli("sweep", tmp_path / "huge.toml", "--out", tmp_path / "out")
    assert code == 1
    assert "lower model.width" in error
