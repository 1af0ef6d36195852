"""Weights that a network uses but a tree does not store, as formulas of the stored arrays."""
