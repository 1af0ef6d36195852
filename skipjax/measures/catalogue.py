"""The list of built-in measures."""

from collections.abc import Iterable
from types import ModuleType

from skipjax.measures.built_in import (
    calibration,
    clusters,
    compressibility,
    curvature,
    excess,
    flatness,
    graph,
    margins,
    norms,
    papers,
    paths,
    responses,
    spectral,
    unlabelled,
    untrained,
)
from skipjax.measures.declaration import Measure


def _declared_in(*modules: ModuleType) -> dict[str, Measure]:
    """The measures of these modules by name, in the order of their declarations."""
    return {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Measure)}


# Tables and the glossary list the measures in this order.
CATALOGUE = _declared_in(
    papers,
    norms,
    spectral,
    excess,
    margins,
    paths,
    curvature,
    flatness,
    compressibility,
    responses,
    clusters,
    graph,
    untrained,
    unlabelled,
    calibration,
)
PAPERS = tuple(_declared_in(papers))
# The norms cost nothing once the papers' measures are known.
SUMMARISED = tuple(_declared_in(papers, norms))
CALIBRATION = tuple(_declared_in(calibration))


def possible(names: Iterable[str], has_init: bool) -> list[Measure]:
    """The measures of these names, less those that need the initial weights if there are none."""
    return [CATALOGUE[name] for name in names if has_init or "init" not in CATALOGUE[name].needs]


def available() -> dict[str, Measure]:
    """List the built-in measures.

    Returns:
        Each measure's description under its name.

    Examples:
        >>> available()["pb"].summary
        'half the squared distance that training moved the weights'
    """
    return dict(CATALOGUE)
