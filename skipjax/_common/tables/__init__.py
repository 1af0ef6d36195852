"""A table, read as a program or a spreadsheet saved it: delimited text, Excel or Parquet."""

from skipjax._common.tables.cells import DECIMAL_MARKS, MISSING, MISSING_OR_A_VALUE, Cells, decimal_mark, number_pattern
from skipjax._common.tables.reading import SUFFIXES, from_frame, read_table
from skipjax._common.tables.summaries import refuse_summaries
from skipjax._common.tables.table import UNNAMED, MissingColumnError, RawTable, stacked

__all__ = [
    "DECIMAL_MARKS",
    "MISSING",
    "MISSING_OR_A_VALUE",
    "SUFFIXES",
    "UNNAMED",
    "Cells",
    "MissingColumnError",
    "RawTable",
    "decimal_mark",
    "from_frame",
    "number_pattern",
    "read_table",
    "refuse_summaries",
    "stacked",
]
