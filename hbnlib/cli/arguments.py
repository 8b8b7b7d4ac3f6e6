"""The command-line argument parser."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

import hbnlib
from hbnlib.utils.validation import create_unknown_name_error, parse_value

_EXAMPLES = """examples:
  hbnlib learn clinic.csv --out results --target diabetes --root age --report
  hbnlib learn sites/*.xlsx --out results --grid method=auto,pc-stable --grid seed=0,1,2
  hbnlib sweep notebooks/11_confidence.ipynb --out sweep -p seed 0 1 2 -p rows 500 2000
"""


class _Parser(argparse.ArgumentParser):
    """A parser that raises ValueError for a usage error, where argparse would print the usage and exit."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="hbnlib", description=hbnlib.__doc__, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"hbnlib {hbnlib.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    help_text = "learn a graph from each file, and write its edges, figure, model and record"
    learn = commands.add_parser("learn", help=help_text, description=help_text, epilog=_EXAMPLES)
    _add_learn_arguments(learn)
    help_text = "execute a notebook over a parameter grid, and collect the results in one table"
    _add_sweep_arguments(commands.add_parser("sweep", help=help_text, description=help_text, epilog=_EXAMPLES))
    help_text = "copy the bundled notebooks to a directory"
    notebooks = commands.add_parser("notebooks", help=help_text, description=help_text)
    notebooks.add_argument("output_directory", metavar="DIR", help="existing files are not overwritten")
    help_text = "compile and cache all numba kernels, which takes a few minutes"
    commands.add_parser("compile", help=help_text, description=help_text)

    options, unparsed = parser.parse_known_args(arguments)
    for argument in unparsed:
        if options.command != "learn":
            parser.error(f"unrecognized argument {argument}")
        if argument.startswith("-"):
            flags = [name for name in learn._option_string_actions if name.startswith("--")]
            raise create_unknown_name_error("option", argument, flags)
        options.files.append(argument)
    return options


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NOTEBOOK --out DIR [-p NAME VALUE...]... [options]"
    add = parser.add_argument
    add("notebook", metavar="NOTEBOOK", help="its path; papermill --help-notebook NOTEBOOK lists its parameters")
    add("--out", required=True, metavar="DIR", help="output directory: a subdirectory for each run, and summary.csv")
    help_text = "a parameter and its values, each a Python literal or else a string; repeatable"
    add("-p", dest="parameters", nargs="+", action="append", default=[], metavar=("NAME", "VALUE"), help=help_text)
    add("--table", metavar="NAME", help="the saved table to collect; default: the notebook's main table")
    add("--jobs", type=int, metavar="N", help="concurrent runs; default: one per core, or 1 for a timed notebook")


def _add_learn_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE... --out DIR [options]"
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="CSV, TSV, Excel or Parquet; or a pattern such as sites/*.csv")
    add("--out", required=True, metavar="DIR", help="output directory: a subdirectory for each run, and summary.csv")
    add("--report", action="store_true", help="add the executed notebook and an HTML page")

    add = parser.add_argument_group("analysis").add_argument
    add("--method", metavar="NAME", help="auto (the default), tabu, pc-stable, ...; an unknown name lists all methods")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="a method option, e.g. alpha=0.01")
    add("--target", metavar="COLUMN", help="find its Markov blanket and cross-validate predictions of it")
    add("--treatment", metavar="COLUMN", help="estimate its effect on the target; give the temporal order with --tier")
    add("--weights", metavar="COLUMN", help="frequency weights: the number of observations per row")
    add("--sampling-weights", metavar="COLUMN", help="survey sampling weights")
    add("--interventions", metavar="COLUMN", help="names the variable set in each row; empty in observational rows")
    help_text = "identifies groups of dependent rows, such as schools; by default it is detected"
    add("--cluster", metavar="COLUMN", default="auto", help=help_text)
    help_text = "cluster=None: treat the rows as independent"
    add("--no-cluster", dest="cluster", action="store_const", const=None, default="auto", help=help_text)
    add("--strata", metavar="COLUMN", help="a survey's strata, for standard errors")
    add("--seed", type=int, metavar="N", help="default 0")
    add("--resamples", type=int, metavar="N", help="resamples for edge confidence; default 100, 0 disables")
    add("--folds", type=int, metavar="N", help="cross-validation folds for --target; default 5")
    add("--time-limit", type=float, metavar="SECONDS", help="timeout of each search, including folds and resamples")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--discrete", metavar="COLUMN", help="treat as discrete; repeatable", **repeatable)
    add("--continuous", metavar="COLUMN", help="treat as continuous; repeatable", **repeatable)
    add("--ignore", metavar="COLUMN", help="exclude from the analysis; repeatable", **repeatable)
    help_text = "a column's sentinel values, e.g. height=7777,9999; gain= keeps all values; repeatable"
    add("--na-values", metavar="COLUMN=A,B", help=help_text, **repeatable)
    help_text = "clean=False: detect no sentinel values, rows of totals, outliers or duplicates"
    add("--no-clean", dest="clean", action="store_false", default=None, help=help_text)

    add = parser.add_argument_group("time series (a date column is detected by default)").add_argument
    add("--lags", type=parse_value, metavar="N", help="maximum lag; default auto, 0 for independent rows")
    add("--time", metavar="COLUMN", help="the time index: dates or step numbers")
    add("--groups", action="append", metavar="COLUMN", help="the series identifier; repeatable")

    add = parser.add_argument_group("knowledge (all but --knowledge are repeatable)").add_argument
    add("--knowledge", metavar="FILE", help="JSON or TOML with roots, leaves, required, forbidden and tiers")
    add("--root", dest="roots", metavar="COLUMN", help="a node without parents", **repeatable)
    add("--leaf", dest="leaves", metavar="COLUMN", help="a node without children", **repeatable)
    add("--require", dest="required", nargs=2, metavar=("PARENT", "CHILD"), help="a required arc", **repeatable)
    add("--forbid", dest="forbidden", nargs=2, metavar=("PARENT", "CHILD"), help="a forbidden arc", **repeatable)
    add("--tier", dest="tiers", nargs="+", metavar="COLUMN", help="a temporal tier, earliest first", **repeatable)

    add = parser.add_argument_group("input format (a parsing error names the option to set)").add_argument
    add("--encoding", metavar="NAME", help="default utf-8; others are cp1252, gbk, utf-16")
    add("--separator", metavar="CHARACTER", help="the field delimiter, or the word tab")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal separator: . or ,")
    add("--quote", metavar="CHARACTER", help="the quote character; '' disables quoting")
    add("--sheet", metavar="NAME", help="the worksheet's name or 1-based index")
    add("--header", type=int, metavar="LINE", help="the header's line number, or 0 for no header")
    add("--skip", type=int, action="append", metavar="LINE", help="a line number to skip; repeatable")
    add("--gaps", action="append", metavar="TEXT", help="a missing-value marker, replacing the defaults; repeatable")

    add = parser.add_argument_group("batches").add_argument
    add("--grid", action="append", default=[], metavar="NAME=A,B", help="run with each value of a setting or option")
    add("--jobs", type=int, default=-1, metavar="N", help="worker processes; default: one per core")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers share this file system")
    add("--quiet", action="store_true", help="print only errors")
