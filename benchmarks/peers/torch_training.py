"""skipjax's networks and recipe in PyTorch, started from the same weights."""

import itertools

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skipjax.models import SkipCNN, SkipMLP
from skipjax.models.plain import VGG


def _copied(module, weight, bias):
    module.weight = nn.Parameter(torch.tensor(np.ascontiguousarray(weight)))
    module.bias = None if bias is None else nn.Parameter(torch.tensor(np.array(bias)))
    return module


def _layer(kernel, bias=None):
    if kernel.ndim == 2:
        return _copied(nn.Linear(*kernel.shape), kernel.T, bias)
    size, _, channels, units = kernel.shape
    return _copied(nn.Conv2d(channels, units, size, padding=size // 2), kernel.transpose(3, 2, 0, 1), bias)


class Twin(nn.Module):
    """The skip MLP or CNN, a VGG or a ResNet of basic blocks."""

    def __init__(self, model, params):
        super().__init__()
        self.model = model
        layers = sum(name.startswith("layer") for name in params)
        self.layers = nn.ModuleList(_layer(**params[f"layer_{index}"]) for index in range(layers))
        norms = [params[f"norm_{index}"] for index in range(len(params) - layers)]
        self.norms = nn.ModuleList(nn.BatchNorm2d(len(norm["scale"])) for norm in norms)

    def forward(self, x):
        layers, norms, model = iter(self.layers), iter(self.norms), self.model

        def apply(z, stride=1):
            layer = next(layers)
            z = layer(z) if stride == 1 else F.conv2d(z, layer.weight, layer.bias, stride, layer.padding)
            return next(norms)(z) if self.norms else z

        if isinstance(model, SkipMLP | SkipCNN):
            states = [x]
            for target in range(1, model.topology.depth):
                z = F.relu(apply(states[-1]))
                states.append(sum((states[source] for source, to in model.topology.skips if to == target), z))
            x = states[-1] if x.ndim == 2 else states[-1].permute(0, 2, 3, 1).flatten(1)
        elif isinstance(model, VGG):
            for count in model.convolutions:
                for _ in range(count):
                    x = F.relu(apply(x))
                x = F.max_pool2d(x, 2)
            x = F.relu(apply(F.relu(apply(x.flatten(1)))))
        else:
            x = F.relu(apply(x))
            for stage, block in itertools.product(range(4), range(2)):
                stride = 2 if stage and not block else 1
                x = F.relu(apply(F.relu(apply(x, stride))) + (x if stride == 1 else apply(x, stride)))
            x = x.mean((2, 3))
        return next(layers)(x)


class Peer:
    """Trains one network for each of `params`, on data that is already scaled and on the device."""

    def __init__(self, task, params, vmapped=False, layout=torch.contiguous_format, device="cpu"):
        x = torch.tensor(task.data.scale(task.data.train.x), device=device)
        self.x = (
            x.flatten(1) if isinstance(task.model, SkipMLP) else x.permute(0, 3, 1, 2).contiguous(memory_format=layout)
        )
        self.y = torch.tensor(task.data.train.y, dtype=torch.long, device=device)
        self.networks = [Twin(task.model, weights).to(device, memory_format=layout) for weights in params]
        self.stacked = torch.func.stack_module_state(self.networks)[0] if vmapped else None
        groups = [self.stacked.values()] if vmapped else [network.parameters() for network in self.networks]
        recipe = task.recipe
        self.optimisers = [
            torch.optim.SGD(group, recipe.rate, recipe.momentum, weight_decay=recipe.weight_decay, fused=True)
            for group in groups
        ]

    def _stacked_loss(self, rows):
        logits = torch.vmap(lambda params, x: torch.func.functional_call(self.networks[0], params, x))
        return F.cross_entropy(logits(self.stacked, self.x[rows]).flatten(0, 1), self.y[rows].flatten()) * len(rows)

    def train(self, order):
        """`order` holds example numbers, as (runs, steps, batch)."""
        order = torch.tensor(order, dtype=torch.long, device=self.x.device)
        for run, optimiser in enumerate(self.optimisers):
            for rows in order.unbind(1) if self.stacked else order[run]:
                optimiser.zero_grad()
                loss = (
                    self._stacked_loss(rows)
                    if self.stacked
                    else F.cross_entropy(self.networks[run](self.x[rows]), self.y[rows])
                )
                loss.backward()
                optimiser.step()
        if self.x.is_cuda:
            torch.cuda.synchronize()

    def head(self, run):
        """The last kernel, in Flax's layout."""
        last = len(self.networks[0].layers) - 1
        weight = self.stacked[f"layers.{last}.weight"][run] if self.stacked else self.networks[run].layers[last].weight
        return weight.detach().cpu().numpy().T
