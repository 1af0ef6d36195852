"""What the studies of sweeps and of certificates share: their file, and what decides their results."""

from skipjax.studies.identities import (
    data_identity,
    holds_live_code,
    named_sources,
    recipe_identity,
    traced_digest,
    treatment,
    unused_keys,
)
from skipjax.studies.study_file import (
    NAME_THE_FILE,
    Data,
    Model,
    StudyFile,
    Topologies,
    for_folder,
    inputs_of,
    load_data,
    loader_for,
    located,
    refuse_code,
    under,
    with_data_at,
)

__all__ = [
    "NAME_THE_FILE",
    "Data",
    "Model",
    "StudyFile",
    "Topologies",
    "data_identity",
    "for_folder",
    "holds_live_code",
    "inputs_of",
    "load_data",
    "loader_for",
    "located",
    "named_sources",
    "recipe_identity",
    "refuse_code",
    "traced_digest",
    "treatment",
    "under",
    "unused_keys",
    "with_data_at",
]
