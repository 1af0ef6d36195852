"""Readers for the official archives. Nothing is unpacked to disk, so no archive can write anywhere."""

import gzip
import hashlib
import io
import math
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from skipjax.data.archives import ARCHIVES, Archive, cache_folder, damaged, download, verify
from skipjax.data.dataset import Split
from skipjax.data.images import decode, stack
from skipjax.data.source import TEST, TRAIN, Source, pooled
from skipjax.errors import SkipjaxError

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_IDX_COUNTS = (60_000, 10_000)
_CALTECH_SIDE = 32
_CALTECH_CLUTTER = 257
CLASS_NAMES = {
    "fashion-mnist": ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"),
    "cifar10": ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
}


def _source(name: str, train: Split, test: Split, origin: str, names: Sequence[str] = ()) -> Source:
    classes = int(max(train.y.max(initial=0), test.y.max(initial=0))) + 1
    known = tuple(names or CLASS_NAMES.get(name) or map(str, range(classes)))
    return Source(*pooled({TRAIN: train, TEST: test}), f"{name} ({origin})", known[:classes])


def local_file(archive: Archive, folder: Path) -> Path | None:
    """The archive in `folder`. An IDX file may also lie there unpacked."""
    names = [archive.name, archive.name.removesuffix(".gz")] if archive.content else [archive.name]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_official(name: str, folder: Path | None, side: int | None) -> Source:
    """Read a data set from the folder that the user names, or else from Debian's package, the cache or the network."""
    archives = ARCHIVES[name]
    place, origin = cache_folder(name), "official files"
    if folder:
        place = folder
    elif name == "fashion-mnist" and all(local_file(archive, DEBIAN_FASHION_MNIST) for archive in archives):
        place, origin = DEBIAN_FASHION_MNIST, "official files, from Debian's package"
    files = []
    for archive in archives:
        file = local_file(archive, place)
        if file is None and folder:
            raise SkipjaxError(f"{folder} has no {archive.name}; save {archive.url} there, or remove data.path")
        files.append(file or download(archive, place))
    if archives[0].content:
        return _read_idx_set(name, files, origin, users_folder=folder)
    for archive, file in zip(archives, files, strict=True):
        verify(archive, file)
    if name == "svhn":
        return _source(name, read_svhn(files[0]), read_svhn(files[1]), origin)
    if name == "caltech256":
        examples, names = read_caltech(files[0], side or _CALTECH_SIDE)
        return Source(*pooled({TRAIN: examples}), f"{name} ({origin})", tuple(names), takes_fifths=True)
    if name == "cifar10":
        return _source(name, *read_cifar(files[0], label_bytes=1), origin)
    names = [word for _, content in _members(files[0], "fine_label_names.txt") for word in content.decode().split()]
    return _source(name, *read_cifar(files[0], label_bytes=2), origin, names)


def _read_idx(archive: Archive, file: Path) -> tuple[np.ndarray, bool]:
    """The array in an IDX file, and whether it is the official one."""
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(archive, file, error) from None
    rank = 3 if "images" in archive.name else 1
    header = 4 + 4 * rank
    shape = [int.from_bytes(content[start : start + 4]) for start in range(4, header, 4)]
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) != header + math.prod(shape):
        raise damaged(archive, file, "its header does not match its content")
    array = np.frombuffer(content, np.uint8, offset=header).reshape(shape)
    return array, hashlib.sha256(content).hexdigest() == archive.content


def _read_idx_set(name: str, files: list[Path], origin: str, users_folder: Path | None) -> Source:
    archives = ARCHIVES[name]
    arrays, official = zip(*map(_read_idx, archives, files), strict=True)
    # A user's folder may hold a cut-down set, which is then named as such. At full size a difference is damage.
    cut_down = users_folder is not None and (len(arrays[0]), len(arrays[2])) != _IDX_COUNTS
    for archive, file, same in zip(archives, files, official, strict=True):
        if not same and not cut_down:
            raise damaged(archive, file, f"its content is not {name}'s, which data.name asks for")
    for index in (0, 2):
        if len(arrays[index]) != len(arrays[index + 1]) or arrays[index + 1].max(initial=0) > 9:
            raise damaged(archives[index + 1], files[index + 1], "it does not give each image a label from 0 to 9")
    if users_folder and cut_down:
        origin = f"IDX files in {users_folder.name}, NOT the official set"
    train, test = (Split(arrays[index][..., None], arrays[index + 1].astype(np.int32)) for index in (0, 2))
    # Cut-down files could be any set's, so they get no names.
    return _source(name, train, test, origin, list(map(str, range(10))) if cut_down else ())


def _members(file: Path, suffix: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    with tarfile.open(file, "r|*") as archive:
        for member in archive:
            if member.isfile() and member.name.endswith(suffix) and (stream := archive.extractfile(member)):
                yield PurePosixPath(member.name), stream.read()


def read_cifar(file: Path, label_bytes: int) -> tuple[Split, Split]:
    """Records of label bytes (CIFAR-100: coarse, then fine) and three colour planes of 32x32."""
    batches = sorted((path.name, content) for path, content in _members(file, ".bin"))

    def split(test: bool) -> Split:
        content = b"".join(content for name, content in batches if name.startswith("test") == test)
        records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + 3 * 32 * 32)
        images = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Split(np.ascontiguousarray(images), records[:, label_bytes - 1].astype(np.int32))

    return split(test=False), split(test=True)


def read_svhn(file: Path) -> Split:
    """Images are stored with the example axis last, and the digit 0 as label 10."""
    from scipy.io import loadmat

    stored = loadmat(file)
    return Split(np.ascontiguousarray(np.moveaxis(stored["X"], -1, 0)), stored["y"].ravel().astype(np.int32) % 10)


def read_caltech(file: Path, side: int) -> tuple[Split, list[str]]:
    """The 256 object classes, without the clutter class. There is no official split."""
    examples = {
        path: decode(io.BytesIO(content), str(path), side)
        for path, content in _members(file, ".jpg")
        if int(path.parent.name[:3]) != _CALTECH_CLUTTER
    }
    paths = sorted(examples)
    labels = np.array([int(path.parent.name[:3]) - 1 for path in paths], np.int32)
    names = [folder[4:] for folder in sorted({path.parent.name for path in paths})]
    return Split(stack([examples[path] for path in paths]), labels), names
