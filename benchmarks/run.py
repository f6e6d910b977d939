"""Time whole geneval commands beside the baselines, on the same cores, and print tables.

Usage: run.py [--shared DIR] [--peers DIR] [--work DIR] [--seed N] [--only JOB...]

`--shared` holds bench/simulate.py and the baselines. `--peers` is an environment with
scikit-sparse and R's MCMCglmm. A row whose peer is absent is skipped, with the reason.
The jobs are the functions in this folder that `harness.table` marks.
"""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from harness import ROOT, TABLES, Bench

for module in sorted(Path(__file__).parent.glob("*.py")):
    if module.stem != "run":
        import_module(module.stem)
JOBS = [job for jobs in TABLES.values() for job in jobs]


def print_row(cells: tuple[str | bool, ...]) -> None:
    words = [cell if isinstance(cell, str) else "yes" if cell else "NO" for cell in cells]
    print("|", " | ".join(words), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--peers", type=Path, default=ROOT / "build/peers")
    parser.add_argument("--work", type=Path, default=ROOT / "build/bench")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=[job.__name__ for job in JOBS])
    arguments = parser.parse_args()
    bench = Bench(arguments.shared, arguments.peers, arguments.work, arguments.seed)
    if not bench.scripts.is_dir():
        print(f"Skipped: the baselines in {bench.scripts} are absent.")
        return

    bench.geneval(ROOT / "sample_data/config.yaml")  # Compile, if that is still to do.
    failures = []
    for header, jobs in TABLES.items():
        chosen = [job for job in jobs if not arguments.only or job.__name__ in arguments.only]
        if chosen:
            print()
            print_row(header)
            print("|---" * len(header) + "|")
        for job in chosen:
            try:
                for row in job(bench):
                    print_row(row)
            except FileNotFoundError as absent:
                print(f"Skipped {job.__name__}: {absent}.", file=sys.stderr)
            except subprocess.CalledProcessError as failure:
                failures.append(f"{job.__name__} failed: {failure}")
                print(failures[-1], file=sys.stderr)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
