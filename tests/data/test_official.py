import functools
import gzip
import hashlib
import http.server
import io
import socket
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from skipjax.data import DataSpec, official, spec
from skipjax.data.archives import ARCHIVES, Archive
from skipjax.errors import SkipjaxError

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
LABELS = np.arange(10)
REAL_ARCHIVES, DEBIAN = dict(ARCHIVES), official.DEBIAN_FASHION_MNIST


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + b"".join(size.to_bytes(4) for size in array.shape) + array.astype("u1").tobytes()
    )


def idx_files():
    arrays = (IMAGES[..., 0], LABELS, IMAGES[:4, ..., 1], LABELS[:4])
    return {archive.name: gzip.compress(idx(a)) for archive, a in zip(REAL_ARCHIVES["mnist"], arrays, strict=True)}


def tar(members, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Make small files the official archives of a data set, served from this machine."""
    served = tmp_path / "served"
    served.mkdir()
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("SKIPJAX_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(official, "DEBIAN_FASHION_MNIST", tmp_path / "absent")

    def publish(name, files, port=server.server_port):
        archives = []
        for file, content in files.items():
            (served / file).write_bytes(content)
            unpacked = sha256(gzip.decompress(content)) if "idx" in file else ""
            archives.append(Archive(f"http://127.0.0.1:{port}/{file}", f"sha256:{sha256(content)}", unpacked))
        monkeypatch.setitem(ARCHIVES, name, tuple(archives))
        return served

    yield publish
    server.shutdown()
    server.server_close()


def test_a_download_is_cached(publish):
    served = publish("fashion-mnist", idx_files())
    data = DataSpec().load()
    np.testing.assert_array_equal(data.train.x, IMAGES[..., :1])
    assert data.description == "fashion-mnist (official files): 10 train, 4 test"
    for file in served.iterdir():
        file.unlink()
    assert DataSpec().load().digest == data.digest


def test_a_wrong_download_leaves_nothing_in_the_cache(publish, tmp_path):
    (publish("mnist", idx_files()) / "train-images-idx3-ubyte.gz").write_bytes(b"a login page")
    with pytest.raises(SkipjaxError, match="checksum is wrong"):
        DataSpec(name="mnist").load()
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_with_no_network_the_message_says_which_file_to_put_where(publish, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        publish("fashion-mnist", idx_files(), unheard.getsockname()[1])
        with pytest.raises(SkipjaxError) as error:
            DataSpec().load()
    assert f"save it as {tmp_path / 'cache' / 'fashion-mnist' / 'train-images-idx3-ubyte.gz'}" in str(error.value)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-20], lambda _: b"", lambda _: gzip.compress(idx(LABELS[::-1]))]
)
def test_a_damaged_file_in_the_cache_is_named_and_kept(publish, tmp_path, damage):
    publish("mnist", idx_files())
    DataSpec(name="mnist").load()
    file = tmp_path / "cache" / "mnist" / "train-labels-idx1-ubyte.gz"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(SkipjaxError, match=r"train-labels-idx1-ubyte\.gz is damaged"):
        DataSpec(name="mnist").load()
    assert file.exists()


def test_a_smaller_set_in_the_users_folder_is_never_passed_off_as_official(tmp_path):
    for name, content in idx_files().items():
        (tmp_path / name.removesuffix(".gz")).write_bytes(gzip.decompress(content))
    for name in ("fashion-mnist", None):
        assert "NOT the official set" in DataSpec(name=name, path=str(tmp_path)).load().description
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(SkipjaxError, match="has no t10k-labels"):
        DataSpec(name="fashion-mnist", path=str(tmp_path)).load()


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar(publish, tmp_path, name):
    coarse = [] if name == "cifar10" else [19]
    records = [
        bytes([*coarse, label]) + image.transpose(2, 0, 1).tobytes()
        for image, label in zip(IMAGES, LABELS, strict=True)
    ]
    members = {
        "c/data_batch_2.bin": records[4:8],
        "c/test_batch.bin": records[8:],
        "../../data_batch_1.bin": records[:4],
    }
    if name == "cifar100":
        members = {"c/train.bin": records[:8], "c/test.bin": records[8:]}
    publish(name, {"c.tar.gz": tar({file: b"".join(part) for file, part in members.items()} | {"c/readme.html": b"x"})})
    data = DataSpec(name=name).load()
    np.testing.assert_array_equal(data.train.x, IMAGES[:8])
    assert (data.train.y.tolist(), data.test.y.tolist()) == (list(range(8)), [8, 9])
    assert not list(tmp_path.rglob("*.bin"))

    (tmp_path / "cache" / name / "c.tar.gz").write_bytes(b"cut short")
    with pytest.raises(SkipjaxError, match="damaged"):
        DataSpec(name=name).load()


def test_svhn_stores_zero_as_ten(publish):
    buffer = io.BytesIO()
    savemat(buffer, {"X": np.moveaxis(IMAGES, 0, -1), "y": LABELS[:, None].astype("u1") + 1})
    publish("svhn", {"train_32x32.mat": buffer.getvalue(), "test_32x32.mat": buffer.getvalue()})
    data = DataSpec(name="svhn").load()
    np.testing.assert_array_equal(data.test.x, IMAGES)
    assert data.train.y.tolist() == [*range(1, 10), 0]


def test_caltech_has_mixed_sizes_grey_images_stray_files_and_clutter(publish):
    members = {"256_ObjectCategories/198.spider/RENAME2": b"stray"}
    for folder, shade in (("002.american-flag", 200), ("001.ak47", 50), ("257.clutter", 0)):
        for index in range(5):
            buffer = io.BytesIO()
            Image.new("L", (40 + index, 50), shade).convert("RGB" if index else "L").save(buffer, "jpeg")
            members[f"256_ObjectCategories/{folder}/{folder[:3]}_{index:04}.jpg"] = buffer.getvalue()
    publish("caltech256", {"256_ObjectCategories.tar": tar(members, "w")})
    data = DataSpec(name="caltech256").load()
    assert data.train.x.shape == (8, 32, 32, 3)
    assert (data.classes, data.test.y.tolist(), data.test.x.mean(axis=(1, 2, 3)).tolist()) == (2, [0, 1], [50, 200])


def test_the_embedded_sample_is_small_balanced_and_named():
    data = DataSpec(name=spec.SAMPLE).load()
    assert np.bincount(data.train.y).tolist() == [800] * 10
    assert np.bincount(data.test.y).tolist() == [300] * 10
    assert "sample" in data.description
    assert Path(spec.__file__).with_name("fashion-mnist-sample.npz").stat().st_size <= 5_000_000


@pytest.mark.skipif(not DEBIAN.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_copy_is_the_whole_set_and_holds_the_sample():
    whole, sample = DataSpec().load(), DataSpec(name=spec.SAMPLE).load()
    assert whole.description == "fashion-mnist (official files, from Debian's package): 60,000 train, 10,000 test"
    np.testing.assert_array_equal(whole.test.x[whole.test.y == 3][:300], sample.test.x[sample.test.y == 3])
    with pytest.raises(SkipjaxError, match="its content is not mnist's"):
        DataSpec(name="mnist", path=str(DEBIAN)).load()
