"""Convolutional training steps against PyTorch's, in both of its memory layouts."""

import torch

from benchmarks.training import compare, images
from skipjax.models import ModelSpec
from skipjax.training import Recipe
from skipjax.training.placement import workers
from skipjax.training.steps import Task

NETWORKS = {
    "cnn, width 256, batch 8": ({"name": "cnn"}, 8),
    "cnn with batch norm, width 32, batch 64": ({"name": "cnn", "width": 32, "batch_norm": True}, 64),
    "resnet18, width 64, batch 16": ({"name": "resnet18"}, 16),
    "vgg11*, batch 128": ({"name": "vgg11*"}, 128),
}
PEERS = {"contiguous": {}, "channels_last": {"layout": torch.channels_last}}


def run():
    found = {}
    for name, (settings, batch) in NETWORKS.items():
        task = Task(ModelSpec(**settings).build(10), images(64 * batch), Recipe(batch_size=batch, rate=1e-3))
        found[name] = {
            f"{runs} at once": compare(task, runs, None, PEERS, repeats=3) for runs in sorted({1, workers(1)})
        }
    return found
