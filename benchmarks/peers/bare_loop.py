"""The paper's MLP under SGD, as a JAX loop with nothing round it: a limit for skipjax's own steps.

All graphs have one seed, so their first layers are kept side by side as one wide matrix. The inputs come scaled.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax


class BareLoop:
    """Trains `params` once with each of `graphs`."""

    def __init__(self, task, params, graphs):
        self.recipe, self.gates = task.recipe, np.float32([graph.adjacency() for graph in graphs])
        train = task.data.train
        self.examples = jax.device_put((task.data.scale(train.x).reshape(len(train.y), -1), train.y))
        first, *later = (params[f"layer_{index}"] for index in range(len(params)))
        wide = jax.tree.map(lambda array: jnp.tile(array, len(graphs)), first)
        weights = wide, [jax.tree.map(lambda array: jnp.stack([array] * len(graphs)), layer) for layer in later]
        self.state = weights, jax.tree.map(jnp.zeros_like, weights)
        self.compiled = jax.jit(self._steps, donate_argnums=0)

    def _loss(self, weights, x, y):
        wide, (*hidden, head) = weights
        together = jax.nn.relu(x @ wide["kernel"] + wide["bias"])
        states = [together.reshape(len(x), len(self.gates), -1).swapaxes(0, 1)]
        for target, layer in enumerate(hidden, 1):
            skips = [self.gates[:, source, target, None, None] * state for source, state in enumerate(states)]
            states.append(sum(skips, jax.nn.relu(states[-1] @ layer["kernel"] + layer["bias"][:, None])))
        logits = states[-1] @ head["kernel"] + head["bias"][:, None]
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(y, logits.shape[-1])[None]).mean(axis=1).sum()

    def _steps(self, state, examples, order):
        momentum, decay, rate = self.recipe.momentum, self.recipe.weight_decay, self.recipe.rate

        def step(state, rows):
            weights, speed = state
            slope = jax.grad(self._loss)(weights, examples[0][rows], examples[1][rows])
            speed = jax.tree.map(lambda v, g, w: momentum * v + (g + decay * w), speed, slope, weights)
            return (jax.tree.map(lambda w, v: w - rate * v, weights, speed), speed), None

        return jax.lax.scan(step, state, order)[0]

    def train(self, order):
        """`order` holds example numbers, as (steps, batch)."""
        self.state = jax.block_until_ready(self.compiled(self.state, self.examples, order))

    def heads(self):
        return np.asarray(self.state[0][1][-1]["kernel"])
