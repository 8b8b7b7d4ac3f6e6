"""`python -m hbnlib` is the `hbnlib` command."""

import sys

from hbnlib.cli import main

if __name__ == "__main__":
    sys.exit(main())
