"""Size limits for tables. A table that exceeds one is rejected before it is read or encoded."""

MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000  # searches allocate a value for each pair of columns
MAX_CELLS = 2_000_000_000
MAX_STATES = 10_000
MAX_SHEET_CELLS = 200_000_000
MAX_TEXT_BYTES = 4 * 10**9  # of a CSV file or a workbook, after decompression
MAX_LINE_BYTES = 4 * 10**6  # 400 bytes for each of MAX_COLUMNS columns


def check_shape(n_rows: int, n_columns: int) -> None:
    """Raise a ValueError if the shape exceeds MAX_ROWS, MAX_COLUMNS or MAX_CELLS."""
    sizes = {"rows": (n_rows, MAX_ROWS), "columns": (n_columns, MAX_COLUMNS), "cells": (n_rows * n_columns, MAX_CELLS)}
    for dimension, (size, limit) in sizes.items():
        if size > limit:
            raise ValueError(f"The table has {size:,} {dimension}, and the limit is {limit:,}.")


def check_bytes(n_bytes: int) -> None:
    """Raise a ValueError if `n_bytes` exceeds MAX_TEXT_BYTES. The caller prefixes the message with the path."""
    if n_bytes > MAX_TEXT_BYTES:
        raise ValueError(
            f"it has over {MAX_TEXT_BYTES:,} bytes uncompressed, which is the limit. Parquet files may be larger"
        )
