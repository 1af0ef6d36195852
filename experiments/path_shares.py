"""Do path shares, from weights alone, rank what cutting each path does? Needs torch, transformers and pillow.

python experiments/path_shares.py TEXT.txt IMAGES.npz experiments/results/path-shares

A path is cut by replacing the writer's output with its mean, in that reader's input alone. Its effect is the relative
change in the reader's output. The first token of a text is left out: language models make it an outlier.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from scipy.stats import spearmanr

from skipjax import measures, plots
from skipjax.checkpoints import open_checkpoint
from skipjax.layers import PRE_NORMS

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/vit-base-patch16-224")
PASSAGES, TOKENS, IMAGES = 4, 128, 3


def inputs(name, text, images):
    if "vit" in name:
        pixels = torch.tensor(np.load(images)["x_test"][:IMAGES]).permute(0, 3, 1, 2) / 127.5 - 1
        return {"pixel_values": torch.nn.functional.interpolate(pixels, 224, mode="bicubic")}
    tokenise = transformers.AutoTokenizer.from_pretrained(name)
    whole = text.read_text()
    starts = np.linspace(0, len(whole) - 2000, PASSAGES).astype(int)
    ids = [tokenise(whole[start : start + 2000])["input_ids"][:TOKENS] for start in starts]
    return {"input_ids": torch.tensor(ids), "use_cache": False}


def sublayers(model):
    """Each norm, with the module that reads it."""
    norms = PRE_NORMS[model.config.model_type]
    for block in (module for module in model.modules() if hasattr(module, norms.attention)):
        (attention,) = (child for name, child in block.named_children() if name in ("attn", "self_attn", "attention"))
        yield getattr(block, norms.attention), attention
        yield getattr(block, norms.mlp), block.mlp


def first(result):
    return result[0] if isinstance(result, tuple) else result


@torch.no_grad()
def effects(model, given):
    """For each path from sublayer k to s: k, s and the relative change in the output of s when it is cut."""
    pairs = list(sublayers(model))
    streams, calls = [], []
    hooks = [norm.register_forward_pre_hook(lambda _, x: streams.append(x[0])) for norm, _ in pairs]
    hooks += [
        reader.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True) for _, reader in pairs
    ]
    model(**given)
    for hook in hooks:
        hook.remove()
    counted = slice(1 if "input_ids" in given else 0, None)
    for k, s in itertools.combinations(range(len(pairs)), 2):
        norm, reader = pairs[s]
        args, kwargs, output = calls[s]
        written = first(calls[k][2])[:, counted]
        stream = streams[s].clone()
        stream[:, counted] += written.mean((0, 1)) - written
        x = norm(stream)
        cut = first(reader(x, *args[1:], **kwargs) if args else reader(**kwargs | {"hidden_states": x}))
        yield k, s, float((cut - first(output))[:, counted].norm() / first(output)[:, counted].norm())


def correlations(paths):
    """Spearman's rho with the effects: over all paths, and within each reader, which removes the reader's own part."""
    within = [group for _, group in paths.groupby("reader") if len(group) > 4]
    for name in ("share", "nearness"):
        yield name, spearmanr(paths[name], paths.effect).statistic
        yield f"{name} within a reader", np.mean([spearmanr(g[name], g.effect).statistic for g in within])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("text", "images", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in MODELS:
        shares = measures.path_shares(open_checkpoint(f"hf://{name}").tree)
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        cuts = effects(model, inputs(name, arguments.text, arguments.images))
        paths = pd.DataFrame(cuts, columns=["writer", "reader", "effect"])
        paths["share"] = shares.shares[paths.writer, paths.reader]
        short = name.partition("/")[2]
        paths.to_csv(arguments.out / f"{short}.csv", index=False, float_format="%.4g")
        rows.append(
            {"model": name, "paths": len(paths)}
            | dict(correlations(paths.assign(nearness=paths.writer - paths.reader)))
        )
        pd.DataFrame(rows).to_csv(arguments.out / "spearman.csv", index=False, float_format="%.2f")
        if name == MODELS[0]:
            plots.paths(shares).savefig(arguments.out / f"{short}.png", dpi=90)


if __name__ == "__main__":
    main()
