"""pandas's task. The Python peers have no reader of their own."""

import pandas as pd


def read(table):
    return lambda: len(pd.read_csv("table.csv"))
