"""The default of every setting, in each edition.

An *edition* is one set of defaults. A folder remembers the edition that made it, so a default can be mended without
changing what an old study file means there.

An identity leaves out what equals `FIRST`, and a reader of a stored record fills its gaps from `FIRST`. So no value in
that table may ever change. A new key enters it with the value that means "as before". To change a default, change the
field and record the new value in `CHANGES` under a new edition.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from skipjax._common.settings import Settings
from skipjax.errors import SkipjaxError

FIRST_EDITION, LATEST_EDITION = 1, 2
Edition = Annotated[int, Field(ge=FIRST_EDITION, le=LATEST_EDITION)]
Table = Mapping[str, Any]
AnySettings = TypeVar("AnySettings", bound=Settings)

_DATA = {
    **dict.fromkeys(("name", "path", "arrays", "train_size", "test_size", "test_share", "resize", "outputs")),
    **dict.fromkeys(("target", "ignore", "categories", "decimal", "context", "unit", "pad", "tokens")),
    **dict.fromkeys(("group", "time", "repeats", "numbers", "missing", "dates", "sheet", "pad_ends")),
    **dict.fromkeys(("source", "tokenizer", "vocabulary", "token_bits")),
    **{"validation_size": 0, "label_noise": 0.0, "augment": False, "seed": 0, "task": "classification"},
    **{"edition": 1, "stratify": "none", "validation_path": False, "test_path": False},
}
_MODEL = {
    "name": "mlp",
    **dict.fromkeys(("width", "depth", "hidden", "batch_norm", "init", "head", "args", "heads", "dropout")),
    **dict.fromkeys(("merge", "gates", "block", "style", "base_width", "base_depth")),
}
_TRAINING = {
    **{"optimizer": "sgd", "rate": 0.02, "momentum": 0.9, "beta2": 0.999, "weight_decay": 1e-4, "batch_size": 128},
    **{"epochs": 80, "tail_epochs": 5, "schedule": "constant", "warmup_steps": 0, "log_every": 10},
    **{"decorrelation": 0.0, "decorrelation_every": 1, "cross_layer": False},
    **{"precision": "float32", "label_smoothing": 0.0, "remat": False},
    **dict.fromkeys(("tail_rate", "steps", "clip_norm", "optimizer_args", "loss", "class_weights")),
    **dict.fromkeys(("tokens_per_parameter", "operations")),
}
_STACK = {"init": "uniform", "merge": "sum", "gates": "fixed", "block": None, "args": None}
_SCALABLE = {**_STACK, "base_width": None, "base_depth": None}
_TRANSFORMER = {"width": 128, "depth": 4, "heads": 4, "dropout": 0.0, **_SCALABLE}
_NETWORKS = {
    **{name: {"width": 256, "depth": 5, "batch_norm": False, **_SCALABLE} for name in ("mlp", "cnn")},
    "vit": _TRANSFORMER,
    "gpt": _TRANSFORMER | {"style": "gpt"},
    **{name: {"width": 64, "init": "uniform"} for name in ("resnet18", "resnet34", "resnet50", "wide-resnet50")},
    **{f"vgg{layers}": {"width": 64, "head": "small", "batch_norm": False, "init": "he"} for layers in (11, 16, 19)},
    **{f"vgg{layers}*": {"width": 4, "batch_norm": False, "init": "he"} for layers in (11, 16, 19)},
    "compact": {"width": 16, "depth": 3, **_STACK},
    "densenet121": {"width": 32, "init": "uniform"},
    "fcn": {"hidden": [256, 256], "batch_norm": False, "init": "he"},
    "fcn1": {"width": 5000, "batch_norm": True, "init": "uniform"},
    "fcn2": {"width": 10000, "batch_norm": True, "init": "uniform"},
    "fcn3": {"width": 52, "batch_norm": False, "init": "he"},
}

# The defaults of releases 0.1 and 0.2. "networks" has what each built-in network takes for a key that is left out.
FIRST: Table = {
    "networks": _NETWORKS,
    "sweep": {
        **{"data": _DATA, "model": _MODEL, "training": _TRAINING},
        **{"seeds": [0, 1, 2, 3], "measures": [], "measure_examples": 1024, "pairing": "inputs", "tune": False},
        **dict.fromkeys(("topologies", "baseline", "compare", "choose_by", "prefer")),
        "search": {"budget": 60, "short": 0.1, "fresh_seeds": None, "seed": 0},
        "posterior": {
            **{"snapshots": 2400, "every": 1, "window": 100, "components": 30, "rank": 0, "full": False},
            **{"laplace": False, "prior_std": 1.0, "laplace_examples": 10_000},
        },
    },
    "certificate": {
        **{"data": _DATA, "model": _MODEL, "training": _TRAINING},
        **{"method": "stochastic", "topologies": None, "seed": 0, "delta": 0.05, "bound": "kl", "attempts": 1},
        "prior": {"share": 0.5, "std": None, "tune_std": None},
        "posterior": {"families": ["diagonal"], "steps": 2000, "batch_size": 256, "rate": None},
        "monte_carlo": {"draws": 20_000, "batch_size": 128},
        "compression": {"steps": 8000, "batch_size": 64, "rate": 0.03, "pressure": 3.0, "decorrelation": 0.0},
    },
}

_SECOND_DATA = {
    "edition": 2,
    "stratify": "validation",
    "validation_size": None,
    "validation_path": None,
    "test_path": None,
}
_SECOND_TRAINING = {"optimizer": "adamw", "rate": None, "schedule": "cosine", "warmup_steps": "5%"}
CHANGES: Mapping[int, Table] = {
    2: {
        "sweep": {"data": _SECOND_DATA, "training": _SECOND_TRAINING, "tune": True},
        "certificate": {"data": _SECOND_DATA},
    }
}


def overlaid(table: Table, changes: Table) -> dict[str, Any]:
    """`table` with these changes, which may reach into its inner tables."""
    merged = dict(table)
    for key, value in changes.items():
        is_inner = isinstance(value, Mapping) and isinstance(table.get(key), Mapping)
        merged[key] = overlaid(table[key], value) if is_inner else value
    return merged


def refuse_unknown_edition(edition: int, folder: Path) -> None:
    if not FIRST_EDITION <= edition <= LATEST_EDITION:
        raise SkipjaxError(f"{folder} has the defaults of edition {edition}, which this skipjax lacks; upgrade it")


def defaults_of(edition: int) -> Table:
    """One edition's defaults, laid out as `FIRST` is."""
    table = FIRST
    for later in range(FIRST_EDITION + 1, edition + 1):
        table = overlaid(table, CHANGES[later])
    return table


def with_network_defaults(model: Table, edition: int) -> dict[str, Any]:
    """A [model] table with its network's defaults filled in. A topology may set the depth, so that is not filled."""
    usual = defaults_of(edition)["networks"].get(str(model["name"]), {})
    merged = {key: value for key, value in usual.items() if key != "depth"} | dict(model)
    return {key: value for key, value in merged.items() if value is not None}


def departures(values: Table, defaults: Table) -> dict[str, Any]:
    """The values that differ from `defaults`. An inner table in which none does is left out."""
    found = {}
    for key, value in values.items():
        default = defaults.get(key)
        if isinstance(value, Mapping) and isinstance(default, Mapping):
            if inner := departures(value, default):
                found[key] = inner
        elif value != default:
            found[key] = value
    return found


def filled(settings: AnySettings, defaults: Table) -> AnySettings:
    """The settings with `defaults` for every key that the user left out. Those keys still count as left out."""
    changes = {}
    for key, default in defaults.items():
        value = getattr(settings, key, None)
        if isinstance(value, Settings):
            changes[key] = filled(value, default)
        elif key in type(settings).model_fields.keys() - settings.model_fields_set and not isinstance(default, Mapping):
            changes[key] = default
    copy = settings.model_copy(update=changes)
    copy.model_fields_set.intersection_update(settings.model_fields_set)
    return copy
