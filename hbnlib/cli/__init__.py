"""The `hbnlib` command. Only the standard library loads before the arguments are parsed, so `--help` is instant."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module

from hbnlib.cli.arguments import parse_arguments
from hbnlib.utils.validation import describe_error, is_input_error


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 1 for a failed run or an internal error, 2 for a usage error, or 130 for Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has an encoding that lacks most scripts
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parse_arguments(arguments)
        return import_module(f"hbnlib.cli.{options.command}").main(options)
    except KeyboardInterrupt:
        print("hbnlib: interrupted. Repeat the command to resume; finished runs are skipped.", file=sys.stderr)
        return 130
    except Exception as error:
        print(f"hbnlib: {describe_error(error)}", file=sys.stderr)
        return 2 if is_input_error(error) else 1
