"""Checkpoints of any common format as pytrees whose arrays are loaded when needed. No code in a file is ever run."""

from skipjax.checkpoints.own_model import OwnModel
from skipjax.checkpoints.sources import Checkpoint, open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint"]
# For skipjax's other packages only.
__all__ += ["OwnModel"]
