"""Models on Hugging Face."""

import glob
from pathlib import Path

from skipjax._common.extras import library
from skipjax.checkpoints import configs
from skipjax.errors import SkipjaxError, first_line

INDEX = ".index.json"
# In the order of preference. One format is enough: many models are stored in three or four.
STEMS = (
    "model.safetensors",
    "pytorch_model.bin",
    "flax_model.msgpack",
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "model.onnx",
    "model.keras",
)


def download(name: str) -> Path:
    """The folder or file of `owner/name`, which may go on with a `/subfolder` or `/file`, and have an `@revision`."""
    hub = library("huggingface_hub", "hub", f"there is no file {name}; if it is a Hugging Face model")
    path, _, revision = name.partition("@")
    parts = path.strip("/").split("/")
    model = "/".join(parts[:2])
    inside = "".join(f"{part}/" for part in parts[2:])
    # An export usually lies in a folder that is named after its format, so that format is tried first.
    stems = sorted(STEMS, key=lambda stem: not stem.endswith(f".{parts[-1]}"))
    attempts = [(inside + stem, inside) for stem in stems]
    if inside and "." in parts[-1]:
        # The last part may be a file, and no folder.
        attempts.insert(0, (inside[:-1], inside.removesuffix(f"{parts[-1]}/")))

    def fetch(files: list[str]) -> Path:
        try:
            return Path(
                hub.snapshot_download(model, revision=revision or None, allow_patterns=list(map(glob.escape, files)))
            )
        except Exception as error:
            cause = first_line(error)[:120]
            raise SkipjaxError(
                f"there is no file {name}, and Hugging Face did not give a model of that name ({cause}); "
                "check the name, your login and the network"
            ) from error

    for file, folder in attempts:
        index = file if file.endswith(INDEX) else file + INDEX
        root = fetch([file, index, f"{file}_data", f"{file}.data", folder + configs.MODEL, folder + configs.ADAPTER])
        if (root / file).is_file() and file != index:
            return root / file
        if (root / index).is_file():
            fetch([folder + shard for shard in dict.fromkeys(configs.shards_in(root / index).values())])
            return root / index
    raise SkipjaxError(f"{name} has none of {', '.join(STEMS[:4])} or their like; name the file, as hf://{model}/FILE")
