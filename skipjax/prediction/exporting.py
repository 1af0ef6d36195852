"""A predictor as files that work without skipjax. `docs/guides/predicting.md` describes them."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from skipjax import __version__
from skipjax.data import Encoding, token_names
from skipjax.errors import SkipjaxError, blaming
from skipjax.store import as_safetensors, contents, write_bytes

_PLATFORMS = ("cpu", "cuda")


def _program(answers: Callable[..., jax.Array], weights: Mapping[str, Any], encoding: Encoding) -> bytes:
    """From the arrays of weights.safetensors by name, and a batch of any size, to the mean of the seeds' answers."""

    def program(arrays: dict[str, jax.Array], *batch: jax.Array) -> jax.Array:
        tree = unflatten_dict(arrays, sep="/")
        seeds = jax.tree.map(lambda *own: jnp.stack(own), *([tree] if len(weights) == 1 else tree.values()))

        def of_one_seed(variables: Any) -> jax.Array:
            # The model sees one input, since its code may compute with the size of its batch.
            return jax.vmap(lambda *one: answers(variables, *(part[None] for part in one))[0])(*batch)

        return jax.lax.map(of_one_seed, seeds).mean(axis=0)

    (rows,) = jax.export.symbolic_shape("rows")
    batch = [jax.ShapeDtypeStruct((rows, *encoding.input_shape), np.int32 if encoding.vocabulary else np.float32)]
    batch += [jax.ShapeDtypeStruct((rows,), np.int32)] if encoding.kind == "text" else []
    with blaming("jax.export cannot save this model", "write it without calls back to Python"):
        exported = jax.export.export(jax.jit(program), platforms=_PLATFORMS)(
            flatten_dict(_tree(weights), sep="/"), *batch
        )
    return bytes(exported.serialize())


def _tree(weights: Mapping[str, Any]) -> dict[str, Any]:
    """One seed's variables are an ordinary checkpoint. Several lie each under its run's name."""
    first, *others = weights.values()
    return dict(weights) if others else first


def write_export(
    folder: Path, answers: Callable[..., jax.Array], weights: Mapping[str, Any], encoding: Encoding, label: str
) -> list[Path]:
    if folder.is_file() or contents(folder):
        raise SkipjaxError(f"{folder} already holds something; choose a new or empty folder")
    named = dataclasses.replace(encoding, names=token_names(encoding)) if encoding.kind == "text" else encoding
    about = {"network": label, "runs": list(weights), "skipjax": __version__, "jax": jax.__version__}
    files = {
        "network.jaxexport": _program(answers, weights, encoding),
        "weights.safetensors": as_safetensors(_tree(weights)),
        "encoding.json": json.dumps(about | named.as_json(), indent=1).encode(),
        "predict.py": Path(__file__).with_name("standalone.py").read_bytes(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_bytes(folder / name, content)
    return [folder / name for name in files]
