"""Keep a steady load on real beats and workers, and judge whether memory or connections grow."""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from statistics import median

import psutil

from tests.chaos.fleet import Fleet
from tests.chaos.workload import TENANTS

_MIB = 2**20
_ALLOWED_GROWTH = 0.02
_ALLOWED_NOISE = 0.25


def sample(fleet):
    found = {}
    for name, node in fleet.nodes.items():
        processes = map(psutil.Process, [node.process.pid, *node.process.children()])
        found[f"{name}, MiB"] = sum(process.memory_info().rss for process in processes) / _MIB
    for name in ("store", "broker"):
        info = getattr(fleet, name).info()
        found[f"{name}, MiB"] = info["used_memory"] / _MIB
        found[f"{name}, connections"] = info["connected_clients"]
    return found


def judge(name, samples):
    """The second quarter's median, the last quarter's, and whether that is flat. The first quarter warms up."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    before, after = median(early), median(late)
    most = max(early) if name.endswith("connections") else before + max(before * _ALLOWED_GROWTH, _ALLOWED_NOISE)
    return before, after, after <= most


def soak(fleet, seconds, rate):
    """Half of the load is recurring. The rest is one-shots with fresh ids, of which a tenth more are cancelled."""
    job, samples, half = fleet.app.signature("tasks.work", ("job", 0)), defaultdict(list), rate // 2
    views = [fleet.schedules.tenant(tenant) for tenant in TENANTS]
    for n in range(half):
        views[n % len(views)].recurring(f"recurring:{n}", job, every=1, jitter=1)
    began = time.monotonic()
    for second in range(seconds):
        with views[second % len(views)].batch() as batch:
            for n in range(half + half // 10):
                batch.once(f"once:{second}:{n}", job, after=1 + n / half)
            for n in range(half, half + half // 10):
                batch.cancel(f"once:{second}:{n}")
        for name, value in sample(fleet).items():
            samples[name].append(value)
        time.sleep(max(began + second + 1 - time.monotonic(), 0))
    return samples


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--rate", type=int, default=200, help="occurrences a second (default: 200)")
    given = parser.parse_args()
    if given.seconds < 60 or given.rate < 2:
        parser.error("--seconds must be at least 60, and --rate at least 2")
    # Settled records and histories fill their bounds within the warm-up.
    settings = {"txsched_retention": given.seconds / 20, "txsched_history": min(20, given.seconds // 10)}
    with (
        tempfile.TemporaryDirectory(prefix="txsched-soak-") as directory,
        Fleet(directory, ["beat1", "beat2", "prefork1"], settings=settings) as fleet,
    ):
        samples = soak(fleet, given.seconds, given.rate)
        starts = len(fleet.ledger.entries("start"))
    verdicts = {name: judge(name, values) for name, values in samples.items()}
    print(f"{starts:,} runs in {given.seconds} s.\n\n| | Second quarter | Last quarter | |\n|---|---|---|---|")
    for name, (before, after, is_flat) in verdicts.items():
        print(f"| {name} | {before:.1f} | {after:.1f} | {'flat' if is_flat else 'grows'} |")
    if starts < 0.9 * given.seconds * given.rate:
        sys.exit("The fleet did not keep up with the load. Lower --rate.")
    sys.exit(not all(is_flat for _, _, is_flat in verdicts.values()))


if __name__ == "__main__":
    main()
