"""Run real beats, workers, clients, Redis and a broker under a seeded plan of faults, and check the promises."""

import argparse
import random
import shutil
import sys
import tempfile

from tests.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--occurrences", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--rate", type=int, default=400, help="occurrences a second (default: 400)")
    given = parser.parse_args()
    if min(given.occurrences, given.rate) < 1 or given.faults < 0:
        parser.error("--occurrences and --rate must be at least 1, and --faults at least 0")
    directory, seconds = tempfile.mkdtemp(prefix="txsched-chaos-"), given.occurrences / given.rate
    print(f"Seed {given.seed}: {seconds:.0f} s of load. Logs and ledger: {directory}, kept on failure.", flush=True)
    outcome = run(directory, seed=given.seed, occurrences=given.occurrences, faults=given.faults, seconds=seconds)
    print(outcome.report)
    if not outcome.is_clean:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
