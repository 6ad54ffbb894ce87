"""The longest that any one command keeps Redis from its other clients, by its SLOWLOG."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from benchmarks.app import REASON, schedule_id
from benchmarks.checks import InvalidRun
from benchmarks.contenders import accounts, place_in_txsched
from benchmarks.measuring import A_MONTH, LINGER, Figures, last_arrival, medians, stop_and_check
from benchmarks.rig import Rig
from benchmarks.sizes import Sizes
from celery_txsched import Schedules

FLOOR_US = 100
# Just under the default txsched_max_payload.
_LARGEST = "x" * (2**20 - 100)
_PARENT = "organisation:1"
_TENANT = "measured"


def longest_commands(rig: Rig, sizes: Sizes) -> dict[str, Any]:
    rig.redis.config_set("slowlog-log-slower-than", FLOOR_US)
    rig.redis.config_set("slowlog-max-len", 1_000_000)
    cases = {"small": (sizes.worked, REASON), "large": (sizes.large_payloads, _LARGEST)}
    return {
        key: medians(f"Longest command, {key} payloads", sizes.repeats, partial(_life_cycle, rig, *case))
        for key, case in cases.items()
    }


def _life_cycle(rig: Rig, size: int, reason: str) -> Figures:
    schedules, longest = Schedules(rig.app).tenant(_TENANT), {"size": float(size)}

    @contextmanager
    def step(name: str) -> Iterator[None]:
        rig.redis.slowlog_reset()
        yield
        entries = rig.redis.slowlog_get(-1)
        longest[name] = max((entry["duration"] for entry in entries), default=FLOOR_US) / 1000

    def place(due: float) -> None:
        plan = ((account, due) for account in accounts(size))
        place_in_txsched(rig.app, plan, tenant=_TENANT, reason=reason, parents=[_PARENT])

    with step("create"):
        place(time.time() + A_MONTH)
    with step("find"):
        _expect(size, "found", sum(1 for _ in schedules.find(parent=_PARENT)))
    rig.start_beats()
    rig.processes[0].freeze()
    place(time.time())
    with step("fire"):
        rig.processes[0].thaw()
        last_arrival(rig, size)
        time.sleep(LINGER)
    stop_and_check(rig, accounts(size))
    with step("cancel_children"):
        _expect(size, "cancelled", schedules.cancel_children(_PARENT))
    with step("purge"):
        rig.start_beats(txsched_retention=0.1)
        last = schedule_id(accounts(size)[-1])
        rig.wait_for(lambda: not schedules.changes(last) and not any(schedules.find()), "the purge", period=0.2)
    rig.stop()
    return longest


def _expect(size: int, verb: str, count: int) -> None:
    if count != size:
        raise InvalidRun(f"{count:,} of {size:,} schedules were {verb}.")
