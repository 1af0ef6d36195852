"""Stored records of earlier formats. Each function takes a record of any format and gives today's.

Files are upgraded as they are read, and are not rewritten. A field that was only added has a default in its record.
"""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.defaults import FIRST, FIRST_EDITION, with_network_defaults
from skipjax.store.files import DamagedError, checked_bytes, read_record
from skipjax.store.records import Drawing, usual_score

Stored = dict[str, Any]
_TABLES = ("data", "model", "training", "posterior")


def marker(stored: Stored) -> Stored:
    """Formats 1 and 2 had one set of defaults, so the marker of a sweep or a certificate names no edition."""
    return {"edition": FIRST_EDITION} | stored


def _configuration(study: Stored, varied: Mapping[str, Any]) -> Stored:
    tables = {name: copy.deepcopy(study.get(name) or {}) for name in _TABLES}
    for dotted, value in varied.items():
        *parents, key = dotted.split(".")
        if parents and value is not None:
            table = tables
            for parent in parents:
                table[parent] = table.get(parent) or {}
                table = table[parent]
            table[key] = value
    given = {name: {key: value for key, value in table.items() if value is not None} for name, table in tables.items()}
    usual = {name: {key: value for key, value in FIRST["sweep"][name].items() if value is not None} for name in _TABLES}
    return {
        "data": usual["data"] | given["data"],
        "model": with_network_defaults(usual["model"] | given["model"], FIRST_EDITION),
        "training": usual["training"] | given["training"],
        "posterior": usual["posterior"] | given["posterior"] if given["posterior"] else None,
    }


def _cell(cell: Stored, study: Stored) -> Stored:
    if study.get("baseline"):
        is_baseline = cell["named_baseline"]
    else:
        is_baseline = cell["graph"] is not None and Drawing(**cell["graph"]).is_residual
    return cell | {"configuration": _configuration(study, cell["settings"]), "is_baseline": is_baseline}


def manifest(stored: Stored) -> Stored:
    """Formats 1 and 2 hold the study as it was written, and for each cell only the settings that vary."""
    if "study" not in stored:
        return stored
    study = stored["study"]
    task, metric = stored.get("task", "classification"), stored.get("metric", "error")
    return stored | {
        **{key: study[key] for key in ("pairing", "measure_examples", "filter_heatmaps", "execution")},
        "task": task,
        "metric": metric,
        "score": study.get("choose_by") or usual_score(task, metric),
        "edition": FIRST_EDITION,
        "cells": [_cell(cell, study) for cell in stored["cells"]],
    }


def run_result(stored: Stored) -> Stored:
    """Formats 1 and 2 put the reason why a posterior could not be analysed in the posterior's place."""
    note = (stored.get("posterior") or {}).get("note")
    return stored | {"posterior": None, "posterior_fault": note} if note else stored


def checkpoint_leaves(leaves: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Format 1 numbered a checkpoint's arrays "0", "1", ... in the order of their `names`."""
    if "0" not in leaves:
        return leaves
    return {name: leaves[str(place)] for place, name in enumerate(names) if str(place) in leaves}


def certificate_identity(stored: Stored) -> Stored:
    """Formats 1 and 2 call a study's `attempts` prior.tried or compression.tried."""
    settings = copy.deepcopy(stored.get("settings", {}))
    for name in ("prior", "compression"):
        if "tried" in settings.get(name, {}):
            settings["attempts"] = settings[name].pop("tried")
            if not settings[name]:
                del settings[name]
    return stored | {"settings": settings} if "settings" in stored else stored


def stochastic_certificate(folder: Path, index: int) -> tuple[Stored, bytes] | None:
    """Formats 1 and 2 keep a stochastic classifier's terms and weights in posteriors/N. None if they are not whole."""
    try:
        stored = read_record(folder / "posteriors" / f"{index}.json")
        weights = checked_bytes(folder / "posteriors" / f"{index}.safetensors", stored["weights_sha256"])
    except DamagedError:
        return None
    return stored | {"method": "stochastic", "format": 2}, weights
