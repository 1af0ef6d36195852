"""The network of model.toml. Change anything, but leave the skips to `connect`."""

import flax.linen as nn
import jax

from skipjax.models import Wiring, connect


class Net(nn.Module):
    # skipjax fills in these three: the topology to try, the study's depth and the number of classes.
    wiring: Wiring
    depth: int
    classes: int
    features: int = 32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dense(self.features)(x.reshape(len(x), -1))
        # A block keeps the shape of its input, and adds no skip itself.
        blocks = [nn.Sequential([nn.LayerNorm(), nn.gelu, nn.Dense(self.features)]) for _ in range(self.depth - 2)]
        x = connect(self, self.wiring, blocks, x)
        return nn.Dense(self.classes)(nn.LayerNorm()(x))
