"""The terms that a page may use, and the links from its text to their definitions."""

import re
import tomllib
from dataclasses import dataclass
from importlib import resources

from markupsafe import Markup, escape

from skipjax.measures import available

# A measure with one of these names is linked only where it stands alone, as in a table.
_ORDINARY_WORDS = ("parameters", "distance", "margin", "sharpness", "shrinkage", "inconsistency", "disagreement")


@dataclass(frozen=True)
class Term:
    """`pattern` is a regular expression for the ways in which a text may write it."""

    name: str
    meaning: str
    pattern: str

    @property
    def anchor(self) -> str:
        return "term-" + re.sub(r"\W+", "-", self.name).strip("-")


def general_terms() -> list[Term]:
    declared = tomllib.loads(resources.files("skipjax.report").joinpath("terms.toml").read_text(encoding="utf-8"))
    return [
        Term(name, entry["is"], entry.get("written", f"(?i:{re.escape(name)})s?")) for name, entry in declared.items()
    ]


def measure_terms() -> list[Term]:
    """A term for each built-in measure, defined by its summary."""
    return [
        Term(name, f"A measure: {measure.summary}.", f"^{name}$" if name in _ORDINARY_WORDS else name)
        for name, measure in available().items()
    ]


class Linker:
    """Links the terms in one page's text, and remembers which of them the page must define."""

    def __init__(self) -> None:
        # The longest first, so that "loss gap" is not read as "loss".
        self._terms = sorted([*general_terms(), *measure_terms()], key=lambda term: -len(term.name))
        choices = "|".join(f"({term.pattern})" for term in self._terms)
        self._pattern = re.compile(rf"(?<![\w./=-])(?:{choices})(?![\w/=-]|\.\w)")
        self._used: list[Term] = []

    def _use(self, match: re.Match[str]) -> Term:
        """The term that matched, which the page must now define."""
        assert match.lastindex is not None
        term = self._terms[match.lastindex - 1]
        if term not in self._used:
            self._used.append(term)
        return term

    def link(self, text: str, defining: Term | None = None) -> Markup:
        """The text, escaped, with a link on the first use of each term."""
        parts = []
        done = 0
        linked = {defining}
        for match in self._pattern.finditer(text):
            if (term := self._use(match)) not in linked:
                link = Markup('<a class="term" href="#{}">{}</a>').format(term.anchor, match[0])
                parts += [escape(text[done : match.start()]), link]
                done = match.end()
                linked.add(term)
        return Markup().join([*parts, text[done:]])

    def meaning(self, text: str) -> str:
        """The definition of the first term in a text that cannot hold a link."""
        match = self._pattern.search(text)
        return self._use(match).meaning if match else ""

    def definitions(self) -> list[tuple[Term, Markup]]:
        """Every term used so far and every one that their definitions use, in alphabetical order."""
        defined: dict[Term, Markup] = {}
        while waiting := [term for term in self._used if term not in defined]:
            defined |= {term: self.link(term.meaning, defining=term) for term in waiting}
        return sorted(defined.items(), key=lambda entry: entry[0].name.casefold())
