"""Benchmark hbnlib against the installed peer libraries, and write one CSV per topic."""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path

import benchmarks


def main() -> None:
    # Must be set before numpy is imported. Peer processes inherit the environment.
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "RAYON")})
    from benchmarks.harness import Bench
    from benchmarks.peers import Programs

    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names if name != "peers"}
    topics = {name: module.run for name, module in modules.items() if hasattr(module, "run")}

    parser = argparse.ArgumentParser(prog="run_all.sh bench", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"{', '.join(topics)} (default: all)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases whose names contain this text")
    parser.add_argument("--limit", type=float, default=120, metavar="SECONDS", help="timeout per peer (default: 120)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="default: runs/benchmarks")
    for option, variable, description in [
        ("--python", "HBNLIB_PEER_PYTHON", "a Python with the peers, such as pgmpy, pyagrum, tigramite or lingam"),
        ("--rscript", "HBNLIB_RSCRIPT", "an Rscript that has bnlearn"),
        ("--java", "HBNLIB_JAVA", "the java of a JDK, version 21 or later"),
        ("--tetrad", "HBNLIB_TETRAD_JAR", "Tetrad's launch jar"),
    ]:
        default = os.environ.get(variable, getattr(Programs, option.removeprefix("--")))
        parser.add_argument(option, default=default, metavar="PATH", help=f"{description}; or set {variable}")
    options = parser.parse_args()
    if unknown_topics := [name for name in options.topics if name not in topics]:
        parser.error(f"no topic {unknown_topics[0]!r}; choose from {', '.join(topics)}")

    programs = Programs(options.python, options.rscript, options.java, options.tetrad)
    for name in options.topics or topics:
        print(f"\n# {name}", flush=True)
        bench = Bench(options.out / f"{name}.csv", programs, limit=options.limit, only=options.only)
        with bench.limit_cores(1):
            topics[name](bench)
        print(f"Written to {bench.csv}" if bench.rows else "No case matched.")


if __name__ == "__main__":
    main()
