"""The records that the rest of `layers` works with, and the arrays of a tree by name."""
