"""The one adapter that decides what a pytree means: which arrays are layers, in what order and with which axes."""

from skipjax.layers.inventory import Inventory, Layer, Skipped, find_layers
from skipjax.layers.layout import Layout

__all__ = ["Inventory", "Layer", "Layout", "Skipped", "find_layers"]
