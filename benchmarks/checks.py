"""What must hold before a figure counts."""

from collections import Counter
from collections.abc import Iterable


class InvalidRun(Exception):
    pass


def check_sent_once(expected: Iterable[int], received: Iterable[int]) -> None:
    wanted, counts = set(expected), Counter(received)
    faults = {
        "never sent": wanted - counts.keys(),
        "sent more than once": {account for account, count in counts.items() if count > 1},
        "never scheduled": counts.keys() - wanted,
    }
    found = [f"{len(which):,} {fault}, such as {min(which)}" for fault, which in faults.items() if which]
    if found:
        raise InvalidRun(f"Of {len(wanted):,} schedules: {'; '.join(found)}.")


def check_not_early(seconds_late: float) -> None:
    # Due times are rounded to the millisecond.
    if seconds_late < -0.001:
        raise InvalidRun(f"A message arrived {-seconds_late * 1000:.1f} ms before it was due.")
