"""A hook for MkDocs. The site mirrors the repository, so that one link works in both, and adds the API's pages."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PUBLISHED = ["*.md", "docs/**/*.md", "docs/*.css", "examples/**/*", "experiments/**/*", "skipjax/data/*.LICENSE"]


def api_modules():
    """Each module's public names. Its export list has more, for skipjax's other packages."""
    rows = re.findall(r"^\| `(skipjax\.\w+)` \| (.*?) \|", (ROOT / "docs/reference/api.md").read_text("utf-8"), re.M)
    listed = {module: [name for name in re.findall(r"`(\w+)`", names) if name != "dense"] for module, names in rows}
    return dict(sorted((listed | {"skipjax.linalg.dense": None}).items()))


def on_config(config):
    config.nav.append({"API": [{module: f"api/{module}.md"} for module in api_modules()]})


def on_files(files, config):
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
    for path in (path for pattern in PUBLISHED for path in ROOT.glob(pattern) if path.is_file()):
        files.append(File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls))
    for module, names in api_modules().items():
        options = f"    options:\n      members: {names}\n" if names else ""
        files.append(File.generated(config, f"api/{module}.md", content=f"# {module}\n\n::: {module}\n{options}"))
    return files
