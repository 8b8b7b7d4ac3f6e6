"""Hashes and versions that identify a run's input, code and settings."""

import hashlib
import json
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import hbnlib

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_NUMERICAL_PACKAGES = "numba", "numpy", "pandas", "scipy"


def hash_file(file: Path) -> str:
    """Return the SHA-256 digest of a file's contents."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_source_code() -> str:
    """Return a hash of hbnlib's source code. Unlike the version number, it changes with every edit."""
    files = {path.relative_to(PACKAGE_DIRECTORY).as_posix(): path for path in PACKAGE_DIRECTORY.rglob("*.py")}
    return _hash_json({name: hash_file(path) for name, path in files.items()})[:16]


def get_versions(*extra_packages: str) -> dict[str, str]:
    """Return the versions of hbnlib, Python, the numerical libraries and `extra_packages`."""
    libraries = {name: version(name) for name in (*_NUMERICAL_PACKAGES, *extra_packages)}
    return {"hbnlib": hbnlib.__version__, "python": platform.python_version(), **libraries}


def build_directory_name(prefix: str, parameters: Mapping[str, object], identity: object = None) -> str:
    """Return a portable directory name: a slug of `prefix` and `parameters`, and a hash of those and `identity`.

    >>> build_directory_name("site a", {"seed": 7}).rpartition("-")[0]
    'site-a-seed-7'
    """
    slug = re.sub(r"[^\w.]+", "-", f"{prefix[:30]} {parameters}")[:60].strip("-.") or "run"
    return f"{slug}-{_hash_json([prefix, parameters, identity])[:10]}"


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()
