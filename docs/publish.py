"""Builds the manual into build/site: python docs/publish.py

The site mirrors the repository, so that one link works in both. It adds a page for each module of the API, and one with
a heading for each key of a study, so that a search finds each at its own entry.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES, REFERENCE = ROOT / "build/pages", Path("docs/reference")
PUBLISHED = [
    "*.md",
    "docs/**/*.md",
    "docs/*.css",
    "docs/*.png",
    "examples/**/*",
    "experiments/**/*",
    "skipjax/*/*.LICENSE",
]
MODULE_ROW = re.compile(r"^\| `(skipjax\.\w+)` \| (.*?) \|", re.MULTILINE)
KEY = re.compile(r"`((?:data|model|training|search|execution|slurm)\.\w+)`")


def write(page, text):
    (PAGES / page).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / page).write_text(text, "utf-8")


def linked_row(row):
    """A row of api.md, with each name linked to its entry. This writes the pages that hold those."""
    module, names = row[1], re.findall(r"`(\w+)`", row[2])
    members = [name for name in names if name != "dense"]
    write(f"api/{module}.md", f"# {module}\n\n::: {module}\n    options:\n      members: {members}\n")
    targets = {name: f"{module}.md#{module}.{name}" for name in members}
    if "dense" in names:
        write(f"api/{module}.dense.md", f"# {module}.dense\n\n::: {module}.dense\n")
        targets["dense"] = f"{module}.dense.md"
    links = ", ".join(f"[`{name}`](../../api/{targets[name]})" for name in names)
    return f"| [`{module}`](../../api/{module}.md) | {links} |"


def key_entries(page):
    """Each key that a row of the page's tables defines, with the rest of that row."""
    header = []
    for line in page.read_text("utf-8").replace("](#", f"]({page.name}#").splitlines():
        cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        header = (header or cells) if cells else []
        said = [f"**{name}:** {cell}" for name, cell in zip(header[1:], cells[1:], strict=False) if cell]
        for key in KEY.findall(cells[0]) if cells else ():
            yield key, "\n\n".join([f"## {key}", *said, f"[More on its page]({page.name})"])


def main():
    shutil.rmtree(PAGES, ignore_errors=True)
    for file in (file for pattern in PUBLISHED for file in ROOT.glob(pattern) if file.is_file()):
        (PAGES / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, PAGES / file.relative_to(ROOT))
    write(REFERENCE / "api.md", MODULE_ROW.sub(linked_row, (ROOT / REFERENCE / "api.md").read_text("utf-8")))
    entries = dict(entry for page in (ROOT / REFERENCE).glob("*.md") for entry in key_entries(page))
    write(REFERENCE / "keys.md", "\n\n".join(["# A study's keys, from A to Z", *map(entries.get, sorted(entries))]))
    subprocess.run([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
