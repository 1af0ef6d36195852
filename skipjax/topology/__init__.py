"""Where a network's skips are: one graph type, and the ways to spell it."""

from skipjax.topology.families import MANY_RANDOM
from skipjax.topology.graph import Topology, union
from skipjax.topology.masks import Mask
from skipjax.topology.space import GraphSpace

__all__ = ["Mask", "Topology"]
# For skipjax's other packages only.
__all__ += ["MANY_RANDOM", "GraphSpace", "union"]
