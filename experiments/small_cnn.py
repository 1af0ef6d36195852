"""The network of certificate-cnn.toml, and an example of giving a study a model of your own."""

import flax.linen as nn
from jax import Array

from skipjax.models.parts import Parts, flatten, max_pool


class SmallCNN(nn.Module):
    """Three 3x3 convolutions with batch norm, two poolings, and a dense layer with dropout."""

    classes: int = 10
    width: int = 16

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        parts = Parts("uniform", train)
        for factor in (1, 2):
            x = nn.relu(parts.batch_norm(max_pool(parts.conv(x, factor * self.width, bias=False))))
        x = nn.relu(parts.batch_norm(parts.conv(x, 4 * self.width, bias=False)))
        x = nn.Dropout(0.3, deterministic=not train)(flatten(x))
        return parts.dense(nn.relu(parts.dense(x, 4 * self.width)), self.classes)
