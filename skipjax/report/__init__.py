"""Tables, figures and the offline page."""

# Other packages import these modules by name, so that a command which only prints does not wait for Matplotlib.
__all__ = ["checkpoint", "checkpoint_pages", "contents", "diagnosis", "estimates", "networks", "page", "scoring"]
