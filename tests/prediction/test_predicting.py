import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skipjax.errors import SkipjaxError
from skipjax.store import read_record, write_record
from skipjax.sweep import Results, certify_run, load_certified, verify

RELEASE = Path(__file__).parents[1] / "release" / "0.2.0"
WITHOUT_SKIPJAX = """
import sys
sys.modules["skipjax"] = sys.modules["flax"] = None
import numpy as np, pandas as pd
from predict import predict
np.save("answers.npy", predict({inputs}))
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported_answers(predictor, inputs):
    """`inputs` is code, for a process that cannot import skipjax."""
    predictor.export("exported")
    subprocess.run([sys.executable, "-c", WITHOUT_SKIPJAX.format(inputs=inputs)], cwd="exported", check=True)
    return np.load("exported/answers.npy")


def test_raw_rows_give_what_training_scored(swept, table):
    table(300, 1).drop(columns="price").to_csv("train.csv", index=False)
    held = table(100, 2).drop(columns="price")
    held.to_csv("test.csv", index=False)
    results = Results(swept({"path": str(Path("train.csv").absolute()), "target": "kind"}))
    runs, data = results.table.run, results.data(results.table.run[0])
    each = [jax.nn.softmax(results.model(run).apply(results.weights(run), data.scale(data.test.x))) for run in runs]
    found = results.predictor().predict(held[held.columns[::-1]])
    np.testing.assert_allclose(found.probabilities, np.mean(each, axis=0), atol=1e-5)
    np.testing.assert_allclose(results.predictor(runs[1]).predict("test.csv").probabilities, each[1], atol=1e-5)
    assert found.names == data.class_names and np.mean(found.prediction == held.kind) > 0.6 and not found.notes


def test_the_command_needs_no_training_data_and_keeps_text_inert(cli, classifiers, table):
    new = table(50, 3).drop(columns=["kind", "price"]).assign(note="=1+1")
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    assert "50 predictions" in cli("predict", classifiers, "new.csv", "--out", "out/p.csv").said
    written, expected = pd.read_csv("out/p.csv"), Results(classifiers).predictor().predict(new)
    assert list(written.id) == list(new.id) and set(written.note) == {"'=1+1"} and "'=low" in set(written.prediction)
    assert list(written.prediction.str.lstrip("'")) == list(expected.prediction)
    np.testing.assert_allclose(written.filter(like="probability of"), expected.probabilities, atol=1e-6)
    assert cli("predict", classifiers, "new.csv", "--out", "out/p.csv", "--run", "none").code == 0
    before = Path("new.csv").read_bytes()
    assert "other than predictions" in cli("predict", classifiers, "out/p.csv", "--out", "new.csv").err
    assert Path("new.csv").read_bytes() == before


def test_an_unseen_category_is_counted_and_a_missing_column_is_named(classifiers, table):
    predictor, new = Results(classifiers).predictor(), table(20, 3)
    odd = predictor.predict(new.assign(colour=["mauve"] * 3 + list(new.colour[3:])))
    assert len(odd.notes) == 1 and "In 3 rows, 'colour'" in odd.notes[0]
    np.testing.assert_array_equal(odd.probabilities[3:], predictor.predict(new).probabilities[3:])
    # A spreadsheet saves 007 as 7.
    assert not predictor.predict(new.assign(colour=7)).notes
    assert "standard deviations" in predictor.predict(new.assign(size=1000 * new["size"])).notes[0]
    with pytest.raises(SkipjaxError, match=r"lack the column 'size'.*rename one of .*'sise'"):
        predictor.predict(new.rename(columns={"size": "sise"}))
    with pytest.raises(SkipjaxError, match="'big' in column 'size'"):
        predictor.predict(new.assign(size="big"))
    with pytest.raises(SkipjaxError, match="not one of the study's"):
        Results(classifiers).predictor("dense")


@pytest.mark.parametrize(
    ("row", "message"),
    [("1.500;red;30;2024-01-05", "decimals or thousands"), ("-;;-;", "line 3 has none of the network's inputs")],
)
def test_what_could_be_misread_is_refused(classifiers, row, message):
    Path("new.csv").write_text(f"size;colour;age;day\n40;red;30;2024-01-05\n{row}\n")
    with pytest.raises(SkipjaxError, match=message):
        Results(classifiers).predictor().predict("new.csv")


def test_one_row_is_read_as_it_is_among_many(classifiers, table):
    predictor, new = Results(classifiers).predictor(), table(12, 4)
    alone = [predictor.predict([row]).probabilities[0] for row in new.to_dict("records")]
    np.testing.assert_allclose(alone, predictor.predict(new).probabilities, atol=1e-5)


def test_an_export_works_where_skipjax_cannot_be_imported(classifiers, table):
    new = table(300, 3)
    new.loc[0, "colour"], new.loc[1, "size"] = "mauve", np.nan
    new.to_csv("new.csv", index=False)
    predictor = Results(classifiers).predictor()
    answers = exported_answers(predictor, "pd.read_csv('../new.csv')")
    np.testing.assert_allclose(answers, predictor.predict(new).probabilities, atol=1e-5)
    with pytest.raises(SkipjaxError, match="already holds"):
        predictor.export("exported")


def test_a_regression_answers_in_the_targets_units(cli, swept, table):
    table(600, 0).drop(columns="kind").to_csv("train.csv", index=False)
    folder, new = swept({"path": "train.csv", "target": "price", "task": "regression"}, seeds=1), table(200, 3)
    new.to_csv("new.csv", index=False)
    cli("predict", folder, "new.csv")
    predicted = pd.read_csv("predictions.csv").prediction
    assert np.sqrt(np.mean((predicted - new.price) ** 2)) < 0.6 * new.price.std()
    answers = exported_answers(Results(folder).predictor(), "pd.read_csv('../new.csv')")
    np.testing.assert_allclose(answers[:, 0], predicted, rtol=1e-5)
    assert "for classifiers" in cli("estimate", folder, "new.csv").err


def test_images_are_taken_as_files_pictures_or_arrays(cli, swept):
    rng = np.random.default_rng(0)
    images = {name: rng.integers(low, low + 100, (40, 8, 8, 3), np.uint8) for name, low in [("dark", 0), ("pale", 150)]}
    for name, own in images.items():
        Path("photos", name).mkdir(parents=True)
        for at, image in enumerate(own):
            Image.fromarray(image).save(f"photos/{name}/{at:02}.png")
    folder = swept({"path": "photos"}, seeds=1)
    shutil.move("photos", "new")
    cli("predict", folder, "new")
    written, predictor = pd.read_csv("predictions.csv"), Results(folder).predictor()
    assert list(written.prediction) == [file.split("/")[0] for file in written.file] and len(written) == 80
    expected, dark = written.filter(like="probability of")[:40], images["dark"]
    larger = [Image.fromarray(image.repeat(2, 0).repeat(2, 1)) for image in dark]
    np.testing.assert_allclose(predictor.predict(dark).probabilities, expected, atol=1e-6)
    assert set(predictor.predict(larger).prediction) == {"dark"}
    with pytest.raises(SkipjaxError, match="scale them"):
        predictor.predict(dark / 255)
    np.save("dark.npy", dark)
    np.testing.assert_allclose(exported_answers(predictor, "np.load('../dark.npy')"), expected, atol=1e-5)


def test_a_language_model_continues_each_text(swept):
    Path("text.txt").write_text("abcdefg " * 600)
    model = {"name": "gpt", "width": 16, "depth": 1, "heads": 2}
    predictor = Results(swept({"path": "text.txt", "task": "language", "context": 8}, model, seeds=1)).predictor()
    texts = ["ab", "efg abcdefg abcde", "cZ"]
    found = predictor.predict(texts)
    assert list(found.prediction) == ["c", "f", "d"] and "1 character that training lacked" in found.notes[0]
    np.testing.assert_allclose(exported_answers(predictor, texts), found.probabilities, atol=1e-5)


def test_a_certified_network_takes_the_same_inputs(cli, swept, table):
    table(600, 0).drop(columns="price").to_csv("train.csv", index=False)
    folder, new = swept({"path": str(Path("train.csv").absolute()), "target": "kind"}, seeds=1), table(30, 3)
    certify_run(folder, "certified")
    expected = Results(folder).predictor().predict(new)
    np.testing.assert_allclose(jax.nn.softmax(load_certified("certified").predict(new)), expected.probabilities, 1e-4)
    assert list(verify("certified").predictor.predict(new).prediction) == list(expected.prediction)
    new.to_csv("new.csv", index=False)
    assert "the certified network" in cli("predict", "certified", "new.csv").said
    record = read_record(Path("certified/certificate.json"))
    record["encoding"]["names"].reverse()
    write_record(Path("certified/certificate.json"), record)
    assert "other classes or columns" in cli("verify", "certified").err


def test_a_folder_of_release_0_2_predicts_by_way_of_its_data(cli):
    houses = pd.read_csv(RELEASE / "houses.csv")
    results = Results(RELEASE / "table", RELEASE / "table.toml")
    run = results.table.run[0]
    data = results.data(run)
    assert len(results.predictor(run).predict(houses).prediction) == len(houses)
    outputs = results.model(run).apply(results.weights(run), data.scale(data.test.x))
    np.testing.assert_allclose(results.predictor(run).outputs(np.asarray(data.test.x))[0], outputs, atol=1e-5)
    assert "--data" in cli("predict", RELEASE / "table", RELEASE / "houses.csv", "--data", "gone.csv").err


def test_an_export_knows_the_values_that_pandas_respells(swept, table):
    rows = table(300, 0).drop(columns="price")
    rows["member"], rows["grade"] = np.where(rows["size"] > 50, "true", "false"), ["1.0", "2.0", "unknown"] * 100
    rows["age"] = rows.age.fillna(-999).astype(int)
    rows.to_csv("train.csv", index=False)
    folder = swept({"path": "train.csv", "target": "kind", "missing": [-999.0], "categories": ["grade"]}, seeds=1)
    predictor = Results(folder).predictor()
    answers = exported_answers(predictor, "pd.read_csv('../train.csv')")
    np.testing.assert_allclose(answers, predictor.predict("train.csv").probabilities, atol=1e-5)
