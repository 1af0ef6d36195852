"""A page's tables and figures as files of their own."""

from collections.abc import Iterable
from pathlib import Path

from skipjax._common.shown_tables import FORMATS, Table
from skipjax.report.page import Block, Plot, Section, Widget
from skipjax.store import write_bytes


def export(blocks: Iterable[Block], folder: Path) -> None:
    """Write each table as CSV, Markdown and LaTeX, and each figure as SVG, PDF and PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    for block in blocks:
        if isinstance(block, Section):
            export(block.blocks, folder)
        elif isinstance(block, Widget):
            export([block.table], folder)
        elif isinstance(block, Plot):
            for format in ("svg", "pdf", "png"):
                write_bytes(folder / f"{block.name}.{format}", block.content(format))
        elif isinstance(block, Table):
            for format, written in FORMATS.items():
                write_bytes(folder / f"{block.name}.{format}", written(block).encode())
