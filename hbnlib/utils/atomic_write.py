"""Atomic replacement of a file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and move that file to `path` unless an exception is raised.

    An existing file is unchanged until then, and its permissions are preserved. A symbolic link is followed.

    >>> with TemporaryDirectory() as directory:
    ...     with write_atomically(Path(directory, "note.txt")) as temporary_path:
    ...         _ = temporary_path.write_text("complete")
    ...     os.listdir(directory)
    ['note.txt']
    """
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise ValueError(f"Cannot save {path.name}: the directory {path.parent} does not exist.")
    # In the destination directory, because a rename is atomic only within one file system.
    with TemporaryDirectory(prefix=".saving-", dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, temporary_path)
        os.replace(temporary_path, path)
