"""How much arithmetic a network does, counted from its trace. The count is the same on every machine."""

import jax

from skipjax._common.operations import operations_in
from skipjax.training.shaped_model import ShapedModel

# A gradient takes two products for each one of the prediction.
TRAINING_FACTOR = 3


def operations_of(network: ShapedModel) -> int:
    """To predict one example."""
    return operations_in(jax.make_jaxpr(network.unrolled_outputs)(network.shapes, network.example_shapes()).jaxpr)
