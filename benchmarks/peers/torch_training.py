"""skipjax's networks and recipe in PyTorch, started from the same weights."""

import itertools

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skipjax.models import SkipCNN, SkipMLP
from skipjax.models.plain import VGG
from skipjax.models.transformer import GPT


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

    def forward(self, x, gates=None):
        layers, norms, model = iter(self.layers), iter(self.norms), self.model

        def apply(z, stride=1):
            layer = next(layers)
            z = layer(z) if stride == 1 else F.conv2d(z, layer.weight, layer.bias, stride, layer.padding)
            return next(norms)(z) if self.norms else z

        if isinstance(model, SkipMLP | SkipCNN):
            states = [x]
            for target in range(1, model.topology.depth):
                z = F.relu(apply(states[-1]))
                for source in (source for source, to in model.topology.skips if to == target):
                    z = z + (states[source] if gates is None else gates[source - 1, target - 1] * states[source])
                states.append(z)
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


class TwinGPT(nn.Module):
    """`gpt` with plain residuals, written as nanoGPT is: one product for Q, K and V, and PyTorch's fused attention."""

    def __init__(self, model, params):
        super().__init__()
        self.heads, depth = model.heads, (model.topology.depth - 2) // 2
        self.embedding = nn.Parameter(torch.tensor(np.array(params["token_embedding"])))
        self.layers = nn.ModuleList()
        for first in range(0, 6 * depth, 6):
            *together, out, up, down = (params[f"layer_{first + index}"] for index in range(6))
            joined = {key: np.concatenate([part[key] for part in together], axis=-1) for key in ("kernel", "bias")}
            self.layers.extend(_layer(**weights) for weights in (joined, out, up, down))
        self.layers.append(_layer(**params[f"layer_{6 * depth}"]))
        self.norms = nn.ModuleList(nn.LayerNorm(model.width, eps=1e-6) for _ in range(2 * depth + 1))

    def forward(self, tokens):
        x = F.embedding(tokens, self.embedding)
        half = x.shape[-1] // self.heads // 2
        steps = torch.arange(max(half, x.shape[1]), device=x.device)
        angles = steps[: x.shape[1], None] * 10_000 ** -(steps[:half] / half)
        cos, sin = angles.cos(), angles.sin()

        def rotate(z):
            first, second = z.chunk(2, -1)
            return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)

        for index in range(len(self.layers) // 4):
            joined, out, up, down = (self.layers[4 * index + part] for part in range(4))
            query, key, value = (
                joined(self.norms[2 * index](x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            )
            mixed = F.scaled_dot_product_attention(rotate(query), rotate(key), value, is_causal=True)
            x = x + out(mixed.transpose(1, 2).flatten(2))
            x = x + down(F.gelu(up(self.norms[2 * index + 1](x)), approximate="tanh"))
        return self.layers[-1](self.norms[-1](x)).flatten(0, 1)


def _optimiser(recipe, weights):
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(weights, recipe.rate, recipe.momentum, weight_decay=recipe.weight_decay, fused=True)
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, recipe.rate, (recipe.momentum, recipe.beta2), fused=True)


class Peer:
    """Trains one network for each of `params`, on data that is already scaled and on the device.

    With `graphs`, each network has its own skips, and under vmap all share one batch.
    """

    def __init__(self, task, params, graphs, vmapped=False, compiled=False, layout=None, device="cpu"):
        layout = layout or torch.contiguous_format
        self.x = torch.tensor(task.data.scale(task.data.train.x), device=device)
        if isinstance(task.model, SkipMLP):
            self.x = self.x.flatten(1)
        elif self.x.ndim == 4:
            self.x = self.x.permute(0, 3, 1, 2).contiguous(memory_format=layout)
        self.y = torch.tensor(task.data.train.y, dtype=torch.long, device=device)
        twin = TwinGPT if isinstance(task.model, GPT) else Twin
        own = [task.model.clone(topology=graph) for graph in graphs] if graphs and not vmapped else None
        models = own or [task.model] * len(params)
        self.networks = [twin(*pair).to(device, memory_format=layout) for pair in zip(models, params, strict=True)]
        self.gates = (
            torch.tensor(np.float32([graph.adjacency() for graph in graphs]), device=device) if graphs else None
        )
        self.logits = torch.vmap(self._call, (0, None, 0) if graphs else (0, 0, None))
        if compiled:
            # Past its limit of variants, which each topology and width adds to, PyTorch would stop compiling.
            torch.compiler.config.recompile_limit = 256
            self.logits = torch.compile(self.logits, dynamic=False)
            for network in () if vmapped else self.networks:
                network.compile(dynamic=False)
        self.stacked = torch.func.stack_module_state(self.networks)[0] if vmapped else None
        groups = [self.stacked.values()] if vmapped else [network.parameters() for network in self.networks]
        self.optimisers = [_optimiser(task.recipe, list(group)) for group in groups]

    def _call(self, params, x, gates):
        return torch.func.functional_call(self.networks[0], params, (x, gates))

    def _stacked_loss(self, rows):
        logits = self.logits(self.stacked, self.x[rows if self.gates is None else rows[0]], self.gates)
        return F.cross_entropy(logits.flatten(0, 1), self.y[rows].flatten()) * len(rows)

    def train(self, order):
        """`order` holds example numbers, as (runs, steps, batch)."""
        order = torch.tensor(order, dtype=torch.long, device=self.x.device)
        for run, optimiser in enumerate(self.optimisers):
            for rows in order.unbind(1) if self.stacked else order[run]:
                optimiser.zero_grad()
                loss = (
                    self._stacked_loss(rows)
                    if self.stacked
                    else F.cross_entropy(self.networks[run](self.x[rows]), self.y[rows].flatten())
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
