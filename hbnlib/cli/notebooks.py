"""`hbnlib notebooks`: copy the bundled notebooks to a directory, without overwriting any file."""

from argparse import Namespace
from pathlib import Path

from hbnlib.bundled import NOTEBOOKS


def main(options: Namespace) -> int:
    output_directory = Path(options.output_directory).expanduser()
    copied_count = 0
    for source in sorted(NOTEBOOKS.rglob("*")):
        relative_path = source.relative_to(NOTEBOOKS)
        if source.is_dir() or any(part.startswith((".", "__")) for part in relative_path.parts):
            continue
        destination = output_directory / relative_path
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_bytes(source.read_bytes())  # content only: the installed file may be read-only
            copied_count += 1
        elif destination.read_bytes() != source.read_bytes():
            print(f"Skipped {destination}, which exists and differs from the bundled file.")
    print(f"Copied {copied_count} files to {output_directory}.")
    return 0
