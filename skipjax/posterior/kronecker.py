"""A posterior with one matrix-normal block for each layer."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from skipjax.posterior.gaussian import HIGHEST, Diagonal, Posterior, Tree, like, standard_normal, total


def _sandwich(left: jax.Array, middle: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(jnp.matmul(left, middle, precision=HIGHEST), right.T, precision=HIGHEST)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KroneckerBlock:
    """One layer's noise, inputs @ (scales * Z) @ units.T for a standard normal Z.

    `inputs` and `units` are orthogonal. The rows are those of the `arrays` (places in `jax.tree.leaves`), each seen as
    (-1, units) and stacked: a kernel, then its bias. With rank-one `scales` this is a matrix normal; any others add
    a prior's precision to a Kronecker product exactly.
    """

    inputs: jax.Array
    units: jax.Array
    scales: jax.Array
    arrays: tuple[int, ...] = field(metadata={"static": True})

    def variance(self) -> jax.Array:
        """The variance of each of the block's weights.

        Returns:
            An array with a row for each input and a column for each unit.
        """
        return _sandwich(self.inputs**2, self.scales**2, self.units**2)


def _gather(block: KroneckerBlock, leaves: list[jax.Array]) -> jax.Array:
    """The block's arrays among the leaves, as one matrix."""
    return jnp.vstack([leaves[index].reshape(-1, len(block.units)) for index in block.arrays])


def _scatter(block: KroneckerBlock, matrix: jax.Array, leaves: list[jax.Array]) -> None:
    """Replace the block's arrays among the leaves by the rows of the matrix."""
    for index in block.arrays:
        rows = leaves[index].size // len(block.units)
        leaves[index] = matrix[:rows].reshape(leaves[index].shape)
        matrix = matrix[rows:]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kronecker(Posterior):
    """Independent `blocks`. Arrays that are in no block are independent, with deviation `std`."""

    mean: Tree
    std: Tree
    blocks: tuple[KroneckerBlock, ...]

    def noise(self, key: jax.Array) -> Tree:
        z, structure = jax.tree.flatten(standard_normal(key, self.mean))
        leaves = [s * e for s, e in zip(jax.tree.leaves(like(self.std, self.mean)), z, strict=True)]
        for block in self.blocks:
            _scatter(block, _sandwich(block.inputs, block.scales * _gather(block, z), block.units), leaves)
        return jax.tree.unflatten(structure, leaves)

    def variance(self) -> Tree:
        leaves, structure = jax.tree.flatten(Diagonal(self.mean, self.std).variance())
        for block in self.blocks:
            _scatter(block, block.variance(), leaves)
        return jax.tree.unflatten(structure, leaves)

    def log_volume(self) -> jax.Array:
        # The bases' determinants are 1 up to rounding; counting them keeps the value right for the stored numbers.
        bases = [
            block.scales.size / len(basis) * jnp.linalg.slogdet(basis)[1]
            for block in self.blocks
            for basis in (block.inputs, block.units)
        ]
        return 2 * total(bases) + total([jnp.log(block.scales**2 / block.variance()) for block in self.blocks])
