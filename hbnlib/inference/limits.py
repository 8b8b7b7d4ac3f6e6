"""Size limits for CPTs, exact inference and samples."""

from collections.abc import Hashable

from hbnlib.data.limits import MAX_CELLS, MAX_ROWS

MAX_TABLE_CELLS = 2**24  # 128 MB per array; a fitted node stores its CPT, its counts and its prior
MAX_INFERENCE_CELLS = 2**27  # 1 GB


class TooLargeError(ValueError):
    """A table, or exact inference, would not fit in memory. Nothing has been allocated.

    Attributes
    ----------
    problem, advice : str
        The two parts of the message: what is too large, and what to do instead.
    """

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem
        self.advice = advice


def check_table_size(node: Hashable, n_cells: int) -> None:
    if n_cells > MAX_TABLE_CELLS:
        raise TooLargeError(
            f"The table of {node!r} would have {n_cells:,} cells, and the limit is {MAX_TABLE_CELLS:,}.",
            "Give it fewer parents, or merge some states.",
        )


def check_inference_size(n_cells: float, limit: int) -> None:
    if n_cells > limit:
        raise TooLargeError(
            f"Exact inference would need {n_cells:.3g} cells ({n_cells * 8 / 2**30:.3g} GB), and the limit is "
            f"{limit:.3g}.",
            "Network.estimate approximates a query by sampling, and reports the standard error.",
        )


def check_draw_count(parameter: str, draw_count: int, rows_per_draw: int, column_count: int) -> None:
    """Reject a `draw_count` whose result would exceed the size limits of a table. `parameter` names it in the error."""
    max_rows = min(MAX_ROWS, MAX_CELLS // max(1, column_count))
    if int(draw_count) * rows_per_draw > max_rows:
        raise TooLargeError(
            f"{parameter}={draw_count:,} needs {int(draw_count) * rows_per_draw:,} rows of {column_count:,} columns, "
            f"and the limit is {max_rows:,} rows.",
            "Draw in batches with different seeds.",
        )
