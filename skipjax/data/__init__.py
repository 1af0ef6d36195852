"""Data sets as arrays, each with a description of where it came from."""

from skipjax.data.archives import ARCHIVES
from skipjax.data.dataset import Dataset, Split, Stream, describe_reading, describe_targets, objective_of
from skipjax.data.encoding import Encoding
from skipjax.data.features import moments
from skipjax.data.keys import Names
from skipjax.data.new_inputs import encode
from skipjax.data.new_inputs.encoded import Encoded
from skipjax.data.new_inputs.prompts import token_names
from skipjax.data.permutation import permuted
from skipjax.data.repeats import (
    MOST_COARSE_FEATURES,
    Repeats,
    copy_sets,
    fingerprints,
    one_of_each,
    outsized_share,
    refuse_outsized,
    related_sets,
)
from skipjax.data.spec import DataSpec
from skipjax.data.tokenising import pieces_of
from skipjax.data.values import UNKNOWN, positions_among

__all__ = ["DataSpec", "Dataset"]
# For skipjax's other packages only.
__all__ += [
    "ARCHIVES",
    "MOST_COARSE_FEATURES",
    "UNKNOWN",
    "Encoded",
    "Encoding",
    "Names",
    "Repeats",
    "Split",
    "Stream",
    "copy_sets",
    "describe_reading",
    "describe_targets",
    "encode",
    "fingerprints",
    "moments",
    "objective_of",
    "one_of_each",
    "outsized_share",
    "permuted",
    "pieces_of",
    "positions_among",
    "refuse_outsized",
    "related_sets",
    "token_names",
]
