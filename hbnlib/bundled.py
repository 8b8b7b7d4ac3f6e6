"""The directories of the data sets and notebooks that are distributed with hbnlib."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# The wheel has both directories in hbnlib/_bundled/. A checkout has them beside the package.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

DATA = _ROOT / "data"
NOTEBOOKS = _ROOT / "notebooks"
