"""A very large burst: how soon it starts, and whether it holds up another tenant's schedules."""

import time
from typing import Any

from benchmarks.app import REASON, TASK, schedule_id
from benchmarks.checks import InvalidRun, check_sent_once
from benchmarks.contenders import TXSCHED, accounts, moment
from benchmarks.measuring import Figures, first_arrival, medians, stop_and_check
from benchmarks.queues import RedisQueue
from benchmarks.rig import PATIENCE, Rig
from benchmarks.sizes import Sizes
from celery_txsched import Schedules

_PROBE_AHEAD = 0.1


def backlog(sizes: Sizes) -> dict[str, Any]:
    return {"ours": medians(f"{sizes.backlog:,} one-shots", 1, lambda: _measure(sizes.backlog))}


def _measure(size: int) -> Figures:
    with Rig(TXSCHED) as rig:
        plan = rig.prepare(lambda due: dict.fromkeys(accounts(size), due), "one-shot")
        due, probes, waits = min(plan.values()), RedisQueue(rig.redis, "probes"), []
        first = first_arrival(rig, due)
        while rig.queue.depth() < size and time.time() < due + PATIENCE:
            waits.append(_probe(rig, probes, len(waits)))
        stop_and_check(rig, plan)
        check_sent_once([], probes.drain())
    if not waits:
        raise InvalidRun("The backlog was gone before anything else could fall due.")
    return {"size": size, "first_ms": first * 1000, "probes": len(waits), "longest_wait_ms": max(waits) * 1000}


def _probe(rig: Rig, probes: RedisQueue, account: int) -> float:
    """How late another tenant's one-shot reaches its own queue."""
    due, call = time.time() + _PROBE_AHEAD, rig.app.tasks[TASK].s(account, REASON).set(queue="probes")
    Schedules(rig.app).tenant("other").once(schedule_id(account), call, at=moment(due))
    arrival = probes.take(PATIENCE / 2)
    check_sent_once([account], arrival[:1] if arrival else [])
    return arrival[1] - due
