"""The one adapter that decides what a pytree means: which arrays are layers, in what order and with which axes."""

from skipjax.layers.inventory import find_layers
from skipjax.layers.layout import Layout
from skipjax.layers.records import Inventory, Layer, Skipped
from skipjax.layers.tracing import trace

__all__ = ["Inventory", "Layer", "Layout", "Skipped", "find_layers", "trace"]
