"""Skip connections, weight correlation and generalisation, measured in JAX."""

__version__ = "0.3.0"
