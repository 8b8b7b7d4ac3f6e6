"""Random tables in random CSV dialects must round-trip, with their non-data lines reported, or be rejected."""

import csv
import io
import re

import numpy as np
import pandas as pd

from hbnlib.io.tables.reader import READER_DEFAULTS, read_with_notes

WORDS = ["a b", 'say "so" , then', "x;y", "two\nlines", "=1+1", "是", "5'9\"", "None"]
COLUMN_GENERATORS = {
    "real": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-9, 9, n),
    "density": lambda rng, n: rng.uniform(1, 9, n).round(3),
    "price": lambda rng, n: rng.uniform(0, 20_000, n).round(2),
    "count": lambda rng, n: np.append(623, rng.integers(0, 5000, n - 1)),  # or 1.234 could only be a fraction
    "account": lambda rng, n: rng.integers(-(2**62), 2**62, n),
    "rating": lambda rng, n: rng.integers(1, 6, n),
    "word": lambda rng, n: rng.choice(WORDS, n),
    "city": lambda rng, n: rng.choice(["Oslo", "Rome", "Bern"], n),
    "code": lambda rng, n: np.resize(["01", "1", "001"], n),
    "diagnosis": lambda rng, n: np.resize(["250.0", "250.00", "401.9"], n),
    "patient": lambda rng, n: [f"P{i}" for i in range(n)],
    "day": lambda rng, n: [f"2024-01-{day:02}" for day in rng.integers(1, 29, n)],
    "boolean": lambda rng, n: rng.random(n) < 0.5,
}


def generate_table(rng):
    n = rng.choice([6, 15, 40, 150, 1200], p=[0.3, 0.3, 0.3, 0.07, 0.03])
    table = pd.DataFrame(
        {
            str(k): COLUMN_GENERATORS[k](rng, n)
            for k in rng.choice(list(COLUMN_GENERATORS), rng.integers(2, 7), replace=False)
        }
    )
    for name in table.columns[1:].intersection(["real", "density", "price", "word", "city"]):
        table[name] = table[name].mask(rng.random(n) < rng.choice([0, 0.15]))
    return table


def format_table(table, rng):
    """Return `table` as text in a random dialect, and the numbers of the lines that are neither header nor data."""
    separator, mark = [",.", ",.", ";,", ";.", "\t.", "\t,", "|.", ",,"][rng.integers(8)]
    has_thousands_separator = rng.random() < 0.2
    missing = rng.choice(["", "?", "n/a"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])

    def format_cell(value):
        if pd.isna(value):
            return missing
        if isinstance(value, bool | str):
            return str(value)
        return format(value, "," if has_thousands_separator else "").translate(
            str.maketrans(".,", ".," if mark == "." else ",.")
        )

    def format_line(cells):
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=separator, quoting=int(quoting), lineterminator="\n").writerow(cells)
        return buffer.getvalue()

    def draw_extra_line(probability, *choices):
        cells = choices[rng.integers(len(choices))]
        padding = [""] * (width - len(cells)) * rng.integers(2)
        return [(format_line(cells + padding), bool(cells))] if rng.random() < probability else []

    rows = [list(table), *(list(map(format_cell, row)) for row in table.astype(object).to_numpy())]
    if rng.random() < 0.2:
        rows = [[str(i) if i else "", *row] for i, row in enumerate(rows)]
    width = len(rows[0])
    header, *body = [(format_line(row), False) for row in rows]
    above_header = draw_extra_line(0.3, ["Clinic export"], ["# made today"]) + draw_extra_line(0.2, [])
    below_header = draw_extra_line(0.1, ["-----"] * width, [])
    footer = []
    summed_columns = table.columns[1:].intersection(["density", "price", "count", "rating"])
    for label, statistic in [("Total", "sum"), ("Mean", "mean")] if len(summed_columns) else []:
        cells = [
            format_cell(round(float(table[name].agg(statistic)), 2)) if name in summed_columns else "" for name in table
        ]
        footer += draw_extra_line(0.2, [label, *(cells if width > len(cells) else cells[1:])])
    if rng.random() < 0.2:
        footer += [("\n", False), *draw_extra_line(1, ["Source: the clinic"])]
    text = ""
    extra_lines = []
    for part, is_extra in [*above_header, header, *below_header, *body, *footer]:
        if is_extra:
            extra_lines.append(text.count("\n") + 1)
        text += part
    return rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"])), extra_lines


def check_round_trip(seed, path):
    """Assert that a random table round-trips or is rejected with advice, and return whether it was read."""
    rng = np.random.default_rng(seed)
    table = generate_table(rng)
    text, extra_lines = format_table(table, rng)
    path.write_bytes(text.encode())
    try:
        actual, notes = read_with_notes(path, **READER_DEFAULTS)
    except ValueError as error:
        assert re.search(r"(line|column).* option", str(error)), seed
        return False
    pd.testing.assert_frame_equal(actual, table, check_exact=True, check_dtype=False, obj=f"seed {seed}")
    reported_lines = [
        int(n) for note in notes if note.startswith("Line") for n in re.findall(r"\d+", note.partition(":")[0])
    ]
    assert sorted(reported_lines) == extra_lines, seed
    return True


def test_read_table_round_trips_random_dialects(tmp_path):
    accepted_count = sum(check_round_trip(seed, tmp_path / "t.csv") for seed in range(400))
    assert accepted_count > 360  # otherwise a reader that rejects every file would pass
