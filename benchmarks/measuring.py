"""What the sections share."""

import math
import time
from collections.abc import Callable, Iterable
from statistics import median

from rich.console import Console

from benchmarks.checks import check_not_early, check_sent_once
from benchmarks.contenders import Plan
from benchmarks.rig import Rig

Figures = dict[str, float]

# How long a duplicate is waited for, after the last message.
LINGER = 0.3
A_MONTH = 30 * 86_400

# No spinner: redrawing one would take CPU from the measured.
console = Console(highlight=False, markup=False)


def medians(label: str, repeats: int, measure: Callable[[], Figures]) -> Figures:
    runs = []
    for number in range(1, repeats + 1):
        console.print(f"  {label}" + (f" ({number} of {repeats})" if repeats > 1 else ""), end=" ... ")
        runs.append(measure())
        console.print(", ".join(f"{name} {value:,.6g}" for name, value in runs[-1].items()), style="dim")
    return {name: median(run[name] for run in runs) for name in runs[0]} | {"runs": repeats}


def sleep_until(unix_time: float) -> None:
    time.sleep(max(unix_time - time.time(), 0))


def seconds_for(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def first_arrival(rig: Rig, due: float) -> float:
    """Seconds from the due time until the queue holds something."""
    sleep_until(due - 0.02)
    late = rig.wait_for(rig.queue.depth, "the first message", period=0.001) - due
    check_not_early(late)
    return late


def last_arrival(rig: Rig, count: int) -> float:
    return rig.wait_for(lambda: rig.queue.depth() >= count, f"{count:,} messages", rig.queue.poll_period)


def stop_and_check(rig: Rig, expected: Iterable[int], taken: Iterable[int] = ()) -> None:
    time.sleep(LINGER)
    rig.stop()
    check_sent_once(expected, [*taken, *rig.queue.drain()])


def lateness(plan: Plan, arrivals: Iterable[tuple[int, float]]) -> Figures:
    late = sorted(at - plan[account] for account, at in arrivals)
    check_not_early(late[0])
    return {f"p{share}_ms": late[math.ceil(len(late) * share / 100) - 1] * 1000 for share in (50, 95, 99)}
