"""Writes reference/glossary.md from the definitions that the report's pages use: python docs/glossary.py"""

from pathlib import Path

from skipjax import measures
from skipjax.report.glossary import general_terms

PAGE = Path(__file__).parent / "reference" / "glossary.md"


def row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def text():
    lines = ["<!-- Written by docs/glossary.py. Edit skipjax/report/terms.toml or a measure's summary. -->"]
    lines += [
        "# Glossary",
        "",
        "[The ideas behind skipjax](../guides/concepts.md) explains the main terms at more length.",
    ]
    lines += ["", "## Terms", "", row("Term", "Meaning"), "|---|---|"]
    lines += [row(term.name, term.meaning) for term in sorted(general_terms(), key=lambda term: term.name.casefold())]
    lines += ["", "## Measures", "", "Their formulas are on [two](measures.md) [pages](predictors.md).", ""]
    lines += [row("Measure", "Sees", "Meaning"), "|---|---|---|"]
    lines += [row(f"`{name}`", measure.sees, measure.summary) for name, measure in measures.available().items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
