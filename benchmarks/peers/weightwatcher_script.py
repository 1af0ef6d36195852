"""What a WeightWatcher user runs on a ResNet's weights: build its layers in PyTorch, analyse them, print a summary.

Usage: python weightwatcher_script.py model.safetensors
"""

import json
import logging
import sys

import torch
import weightwatcher
from safetensors.torch import load_file


def layer_for(weight):
    if weight.ndim == 2:
        layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    else:
        layer = torch.nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2:], bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight)
    return layer


if __name__ == "__main__":
    weights = {name: tensor for name, tensor in load_file(sys.argv[1]).items() if tensor.ndim > 1}
    watcher = weightwatcher.WeightWatcher(
        torch.nn.Sequential(*map(layer_for, weights.values())), log_level=logging.ERROR
    )
    details = watcher.analyze()
    names = list(weights)
    alphas = {names[int(row.longname)]: float(row.alpha) for row in details.itertuples()}
    print(json.dumps({"summary": watcher.get_summary(details), "alpha": alphas}, default=float))
