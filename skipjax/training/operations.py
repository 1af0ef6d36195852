"""How much arithmetic a network does, counted from its trace. The count is the same on every machine."""

import jax

from skipjax._common.devices import traced_for
from skipjax._common.operations import operations_in
from skipjax.training.shaped_model import ShapedModel

# A gradient takes two products for each one of the prediction.
TRAINING_FACTOR = 3


def operations_of(network: ShapedModel) -> int:
    """To predict one example."""
    variables, example = network.shapes, network.example_shapes()
    # A CPU's kernels do extra arithmetic to gain speed. A GPU's are the plain formulas.
    with traced_for("gpu"):
        program = jax.make_jaxpr(lambda *given: network.unrolled_outputs(*given))(variables, example)
    return operations_in(program.jaxpr)
