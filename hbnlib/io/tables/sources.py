"""The inputs that a public function accepts as a table."""

import os

import pandas as pd

from hbnlib.data.preparation import TableOrPath


def to_dataframe(table: TableOrPath) -> pd.DataFrame:
    """Read a path, or convert a table that exports an Arrow stream, such as a polars DataFrame."""
    if isinstance(table, str | os.PathLike):
        from hbnlib.io.tables.reader import read_table

        return read_table(table)
    if not isinstance(table, pd.DataFrame | pd.Series) and hasattr(table, "__arrow_c_stream__"):
        return pd.DataFrame.from_arrow(table)
    return table
