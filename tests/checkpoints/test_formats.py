import json
import pickle
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, serialization, traverse_util
from safetensors.numpy import save_file

from skipjax import measures
from skipjax.checkpoints import open_checkpoint
from skipjax.errors import SkipjaxError
from skipjax.layers import Layout, find_layers

NORMAL = np.random.default_rng(0).standard_normal
TREE = {
    "params": {
        "layer_0": {"kernel": np.float32(NORMAL((3, 3, 2, 4))), "bias": np.float32(NORMAL(4))},
        "layer_1": {"kernel": NORMAL((4, 5)).astype(jnp.bfloat16), "bias": np.float16(NORMAL(5))},
    },
    "batch_stats": {"norm_0": {"mean": np.float32(NORMAL(4))}},
}
FLAT = traverse_util.flatten_dict(TREE, sep="/")
NAMES = ["log_psn", "parameters", "pbgc"]


def safetensors(folder):
    save_file(FLAT, folder / "weights")
    return folder / "weights"


def shards(folder, index=True):
    files = {name: f"model-{place % 2 + 1:05}-of-00002.safetensors" for place, name in enumerate(FLAT)}
    for file in set(files.values()):
        save_file({name: FLAT[name] for name in FLAT if files[name] == file}, folder / file)
    if index:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def one_shard(folder):
    return shards(folder, index=False) / "model-00002-of-00002.safetensors"


def npz(folder):
    np.savez_compressed(folder / "weights.npz", **FLAT)
    return folder / "weights.npz"


def part_of_npz(folder):
    np.savez(folder / "both.npz", **{f"final/{name}": array for name, array in FLAT.items()}, other=np.ones((2, 2)))
    return f"{folder}/both.npz::final"


def msgpack(folder):
    (folder / "checkpoint_7").write_bytes(serialization.to_bytes(TREE))
    return folder / "checkpoint_7"


def pytorch(folder, **options):
    torch = pytest.importorskip("torch")
    state = {name: torch.tensor(np.float32(array)).to(getattr(torch, array.dtype.name)) for name, array in FLAT.items()}
    torch.save(state | {"epoch": 3}, folder / "pytorch_model.bin", **options)
    return folder / "pytorch_model.bin"


def old_pytorch(folder):
    return pytorch(folder, _use_new_zipfile_serialization=False)


def orbax(folder, tree=TREE, **options):
    ocp = pytest.importorskip("orbax.checkpoint")
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(folder / "saved", tree)
    return folder / "saved"


def orbax_zarr3(folder):
    return orbax(folder, use_zarr3=True)


def orbax_plain(folder):
    return orbax(folder, use_ocdbt=False)


def orbax_steps(folder):
    ocp = pytest.importorskip("orbax.checkpoint")
    with ocp.CheckpointManager(folder) as manager:
        manager.save(9, args=ocp.args.StandardSave(jax.tree.map(np.zeros_like, TREE)))
        manager.save(10, args=ocp.args.StandardSave(jax.device_put(TREE)))
    return folder


@pytest.mark.parametrize(
    "save",
    [
        safetensors,
        shards,
        one_shard,
        npz,
        part_of_npz,
        msgpack,
        pytorch,
        old_pytorch,
        orbax,
        orbax_zarr3,
        orbax_plain,
        orbax_steps,
    ],
)
def test_every_format_gives_the_same_values(save, tmp_path):
    tree = open_checkpoint(save(tmp_path)).tree
    assert tree.keys() == FLAT.keys()
    for name, array in tree.items():
        np.testing.assert_array_equal(np.float32(array.read()), np.float32(FLAT[name]))
    assert measures.compute(NAMES, tree, init=TREE) == pytest.approx(measures.compute(NAMES, TREE, init=TREE), rel=1e-6)


def test_an_nnx_state_keeps_its_names_and_loses_its_random_keys(tmp_path):
    rngs = nnx.Rngs(0)
    state = nnx.state(
        nnx.Sequential(nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.1, rngs=rngs))
    )
    inventory = find_layers(open_checkpoint(orbax(tmp_path, state)).tree)
    assert ([layer.name for layer in inventory.layers], inventory.parameters) == (["layers/0"], 24)


@pytest.mark.parametrize("save", [safetensors, npz, msgpack, pytorch, old_pytorch])
@pytest.mark.parametrize("kept", [0, 5, 0.5, -3])
def test_a_truncated_file_gets_one_line(save, kept, tmp_path):
    path = save(tmp_path)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2 if kept == 0.5 else kept])
    with pytest.raises(SkipjaxError, match=f"{path.name} is (damaged or cut short|empty|not a checkpoint)") as caught:
        open_checkpoint(path)
    assert "\n" not in str(caught.value)


def test_a_damaged_orbax_folder_is_refused(tmp_path):
    folder = orbax(tmp_path, use_ocdbt=False)
    (folder / "params.layer_0.kernel" / "0.0.0.0").unlink()  # TensorStore would fill in zeros
    with pytest.raises(SkipjaxError, match="damaged"):
        measures.evaluate(open_checkpoint(folder).tree)


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.mark.parametrize("kind", ["pickle", "torch", "npz"])
def test_code_in_a_file_is_never_run(kind, tmp_path):
    path, trap = tmp_path / "weights.npz", Trap(tmp_path / "ran")
    if kind == "npz":
        np.savez(path, kernel=np.array([trap]))
    else:
        torch = pytest.importorskip("torch")
        torch.save(trap, path) if kind == "torch" else path.write_bytes(pickle.dumps(trap))
    with pytest.raises(SkipjaxError, match="could run code"):
        open_checkpoint(path)
    assert not trap.marker.exists()


def test_foreign_files_and_wrong_folders_are_named(tmp_path):
    def refused(source, message):
        with pytest.raises(SkipjaxError, match=message):
            open_checkpoint(source)

    refused(tmp_path, "holds no checkpoint")
    refused(tmp_path / "absent.safetensors", "no file or folder")
    refused("runs/absent.safetensors", "no file or folder")
    foreign = tmp_path / "foreign"
    for content, message in [
        (b"<!DOCTYPE html>", "not a checkpoint"),
        (b"\x89PNG\r\n\x1a\n", "not a checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ]:
        foreign.write_bytes(content)
        refused(foreign, message)
    with zipfile.ZipFile(foreign, "w") as archive:
        archive.writestr("notes.txt", "")
    refused(foreign, "zip archive but no")
    refused(f"{npz(tmp_path)}::param", "did you mean 'params'")
    part_of_npz(tmp_path)
    refused(tmp_path, r"several checkpoints \(both.npz, weights.npz\)")
    (shards(tmp_path) / "model-00002-of-00002.safetensors").unlink()
    refused(tmp_path, "00002-of-00002.safetensors is missing")
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../elsewhere"}}')
    refused(tmp_path, "outside its folder")


def test_a_file_repeats_tied_weights_and_they_count_once(tmp_path):
    table, zero = np.float32(NORMAL((9, 4))), np.zeros((4, 4), np.float32)
    save_file({"wte.weight": table, "lm_head.weight": table, "a.weight": zero, "b.weight": zero}, tmp_path / "tied")
    tree = open_checkpoint(tmp_path / "tied").tree
    assert ([layer.name for layer in find_layers(tree).layers], find_layers(tree).parameters) == (["a", "b"], 68)
    assert find_layers(tree, Layout(untied=True)).parameters == 104
