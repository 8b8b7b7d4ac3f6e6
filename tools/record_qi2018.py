"""Run hbnlib and pgmpy on the data sets of Qi et al., and update data/qi2018_recorded.csv after each trial.

Repeating the command resumes an interrupted run.
"""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from hbnlib.experiments import hardware, run
from hbnlib.experiments.worker import FINISHED
from hbnlib.utils.atomic_write import write_atomically
from hbnlib.utils.provenance import get_versions
from notebooks import qi2018


def add_to_record(path: Path, trials: pd.DataFrame, command: str) -> None:
    """Insert `trials` into the CSV at `path`, replacing rows with the same data set, learner and seed."""
    versions = ", ".join(f"{name} {version}" for name, version in get_versions("pgmpy", "networkx").items())
    rows = pd.concat([qi2018.read_cells(path), trials.assign(versions=versions, hardware=hardware(), command=command)])
    rows = rows.drop_duplicates(["dataset", "learner", "seed"], keep="last")
    with write_atomically(path) as temporary_path:
        rows.to_csv(temporary_path, index=False, float_format="%.6g", lineterminator="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog=qi2018.COMMAND, description=__doc__)
    parser.add_argument(
        "--limit", type=float, default=qi2018.RECORD_TIME_LIMIT, help="seconds per trial (default: %(default)s)"
    )
    parser.add_argument("--stage", choices=list(qi2018.STAGES), help="record only this stage")
    parser.add_argument("--only", action="append", metavar="NAME", help="one data set; may be repeated")
    parser.add_argument("--out", type=Path, default=qi2018.RECORD, help="the CSV to add to")
    parser.add_argument("--store", default="runs/cells", help="the cache directory (default: runs/cells)")
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    grids = [grid for name, stage in qi2018.STAGES.items() if options.stage in (None, name) for grid in stage]
    dataset_names = list(dict.fromkeys(name for names, _ in grids for name in names))
    if unknown_names := set(options.only or ()) - set(dataset_names):
        parser.error(f"there is no data set {min(unknown_names)!r}; choose from {'; '.join(dataset_names)}")
    if not options.limit > 0:
        parser.error("--limit must be above 0")
    options.out.parent.mkdir(parents=True, exist_ok=True)

    def record_trial(trials: pd.DataFrame) -> None:
        add_to_record(options.out, trials, f"{qi2018.COMMAND} {shlex.join(arguments)}".strip())
        trial = trials.iloc[0]
        outcome = f"{trial.seconds:.3f} s" if trial.status == FINISHED else f"{trial.status} ({trial.detail})"
        print(f"{trial.dataset:<18} {trial.learner:<24} {outcome}", flush=True)

    datasets = qi2018.network_samples() | qi2018.tiled_alarm_samples() | qi2018.plant_samples()
    for names, learners in grids:
        selected = {name: datasets[name] for name in names if name in (options.only or dataset_names)}
        run(selected, learners, time_limit=options.limit, store=options.store, progress=False, on_cell=record_trial)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. The trials above are recorded, and the same command resumes.")
