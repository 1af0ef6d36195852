"""The user's images, in a folder for each class."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from skipjax._common.defaults import FIRST_EDITION
from skipjax.data.images import decode, stack
from skipjax.data.keys import FolderKeys
from skipjax.data.limits import refuse_if_huge
from skipjax.data.source import PART_WORDS, TEST, TRAIN, VALIDATION, Source, with_test_set
from skipjax.errors import SkipjaxError

logger = logging.getLogger("skipjax")
_NOTES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".html", ".db", ".ini"}
_LAYOUT = "lay them out as CLASS/image.png, or as train/CLASS/image.png and test/CLASS/image.png"


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def files_below(folder: Path) -> list[Path]:
    """Everything below a folder that is not plainly a note."""
    nested = (files_below(entry) if entry.is_dir() else [entry] for entry in _visible(folder))
    return [file for files in nested for file in files if file.suffix.lower() not in _NOTES]


def is_image(file: Path) -> bool:
    return Image.registered_extensions().get(file.suffix.lower()) in Image.OPEN


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often gives seg_train/seg_train/CLASS."""
    inside = _subfolders(folder)
    return _unwrapped(inside[0]) if len(inside) == 1 and _subfolders(inside[0]) else folder


def holds_classes(folder: Path) -> bool:
    return bool(_subfolders(folder)) and not any(is_image(entry) for entry in _visible(folder) if entry.is_file())


def _named(folders: list[Path], part: str) -> list[Path]:
    """Those called train, seg_train, TrainingSet or the like. The plain word wins over its compounds."""
    words = "|".join(PART_WORDS[part])
    compound = rf"(?<![a-z])({words})(set|data|images)?(?![a-z])"
    exact = [folder for folder in folders if re.fullmatch(words, folder.name.lower())]
    return exact or [folder for folder in folders if re.search(compound, folder.name.lower())]


def _splits(folder: Path) -> dict[str, Path]:
    """The folder of each part's classes, or the one folder of all classes.

    A name alone does not decide, since a class may be called train: a split holds folders where a class holds images.
    """
    inside = _subfolders(folder)
    trains, held_out = _named(inside, TRAIN), [_named(inside, part) for part in (TEST, VALIDATION)]
    only_splits = set(inside) <= {*trains, *held_out[0], *held_out[1]}
    nested = [entry for entry in (*trains, *held_out[0], *held_out[1]) if len(_subfolders(_unwrapped(entry))) > 1]
    if not nested and not (only_splits and trains):
        return {TRAIN: folder}
    tests, validations = ([one for one in named if holds_classes(one)] for named in held_out)
    if len(inside) == 1 and nested:
        return {TRAIN: _unwrapped(inside[0])}
    if len(trains) != 1 or max(len(tests), len(validations)) != 1 or not holds_classes(trains[0]):
        raise SkipjaxError(
            f"{folder} holds {', '.join(f'{entry.name}/' for entry in inside[:6])}, but not one training and one test "
            f"folder with classes inside; {_LAYOUT} (and if train or test is a class here, rename it)"
        )
    places = {TRAIN: trains, TEST: tests, VALIDATION: validations}
    return {part: _unwrapped(found[0]) for part, found in places.items() if found}


def _image_files(folder: Path) -> dict[str, list[Path]]:
    """Each class's images. Nothing that might be one is left out unremarked."""
    classes, others = {}, []
    for entry in _subfolders(folder):
        files = files_below(entry)
        images = list(filter(is_image, files))
        if files and not images:
            raise SkipjaxError(
                f"the class {entry.name!r} has no image that can be read, only files such as {files[0]}; "
                "convert them to PNG or JPEG, or move that folder away if it is no class"
            )
        if images:
            classes[entry.name] = images
        else:
            logger.warning(f"{entry} holds no images, so it is no class")
        others += [file for file in files if not is_image(file)]
    if not classes:
        raise SkipjaxError(f"{folder} has no images in class folders; {_LAYOUT}")
    if others:
        logger.warning(f"left out {len(others):,} files such as {others[0]}; if they are images, convert them to PNG")
    return classes


def _warn_of_hidden_splits(folder: Path, classes: list[str]) -> None:
    inner = {tuple(entry.name for entry in _subfolders(_unwrapped(folder / name))) for name in classes}
    if len(inner) == 1 and len(names := inner.pop()) > 1:
        logger.warning(
            f"{', '.join(classes[:4])} are taken as the classes, though each holds the folders {', '.join(names[:4])}; "
            "if those are the classes, call the outer folders train and test"
        )


def _groups(files: list[Path], root: Path, pattern: str) -> np.ndarray:
    """The part of each file's path that a regular expression finds."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise SkipjaxError(
            f"for images data.group is a regular expression, and {pattern!r} is none ({error})"
        ) from None
    found = []
    for file in files:
        path = Path(os.path.relpath(file, root)).as_posix()
        if not (match := compiled.search(path)):
            raise SkipjaxError(
                f"data.group finds nothing in {path}; for images it is a regular expression for the part of a path "
                r"that names the group, such as 'patient\d+'"
            )
        found.append(match[1] if compiled.groups else match[0])
    return np.unique(found, return_inverse=True)[1]


def read_folder(folders: Mapping[str, Path], spec: FolderKeys, origin: str) -> Source:
    """Images in a folder for each class. Classes are numbered by sorted name.

    `folders` has each part's. The training folder may instead hold train/, test/ and val/.
    """
    root = _unwrapped(folders[TRAIN])
    beside = {part: _unwrapped(folder) for part, folder in folders.items() if part != TRAIN}
    places = with_test_set(_splits(root), spec) | beside
    if VALIDATION in places and not spec.takes_validation(str(places[VALIDATION])):
        del places[VALIDATION]
    parts = {part: _image_files(place) for part, place in places.items()}
    number = {name: index for index, name in enumerate(parts[TRAIN])}
    for part, classes in parts.items():
        if unknown := sorted(classes.keys() - number.keys()):
            raise SkipjaxError(
                f"the {part} class {unknown[0]!r} in {places[part]} has no training images; name the folders alike"
            )
    if len(parts) == 1:
        _warn_of_hidden_splits(places[TRAIN], list(number))
    listed = [(file, number[name]) for classes in parts.values() for name, files in classes.items() for file in files]
    files, labels = [file for file, _ in listed], np.array([label for _, label in listed], np.int32)
    groups = _groups(files, root, spec.group) if spec.group else None
    refuse_if_huge(len(files), decode(files[0], str(files[0]), spec.resize).nbytes)
    return Source(
        stack([decode(file, str(file), spec.resize) for file in files]),
        labels,
        {part: sum(map(len, classes.values())) for part, classes in parts.items()},
        origin,
        tuple(number),
        groups=groups,
        takes_fifths=spec.edition == FIRST_EDITION and not spec.test_share,
        stored_shape=decode(files[0], str(files[0]), None).shape,
    )
