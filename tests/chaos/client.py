"""A client process: it makes the calls in `calls.pickle` on time, and writes each with its answer to the ledger."""

import itertools
import math
import pickle
import time
from datetime import datetime, timezone
from pathlib import Path

from tasks import app, record, true_time, work

from celery_txsched import ScheduleNotFound, Schedules, ScheduleSettled, StoreUnavailable
from tests.chaos.workload import split_name

schedules = Schedules(app)
_first_slots = {}


def _instant(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc)


def _once(view, schedule_id, call, version, origin, note):
    job = call.details
    due = round(origin + job["due"], 3)
    when = {"at": _instant(due)}
    if job["is_relative"]:
        # Redis counts from when it hears of the call, so this is the earliest that it can be due.
        when = {"after": round(max(job["due"] - call.at, 0), 3)}
        due = note["began"] + when["after"]
    note |= job | {"due": due}
    signature = work.s(call.name, version, job["seconds"], job["retries_once"])
    return view.once(schedule_id, signature, on_crash=job["on_crash"], **when).outcome


def _recurring(view, schedule_id, call, version, note):
    job, period = call.details, call.details["period"]
    # A client that has fallen behind moves the whole grid, or it would place slots that have passed.
    first = _first_slots.setdefault(call.name, round(note["began"] - call.at + job["first"], 3))
    if job["is_cron"]:
        first = math.ceil(first / period) * period
    note |= job | {"first": first}
    return view.recurring(
        schedule_id,
        work.s(call.name, version, job["seconds"]),
        **({"cron": f"*/{period} * * * * *"} if job["is_cron"] else {"every": period}),
        start_at=_instant(first),
        end_at=_instant(first + (job["count"] - 0.5) * period),
        overlap=job["overlap"],
        on_crash=job["on_crash"],
    ).outcome


def _answer(call, version, origin, note):
    tenant, schedule_id = split_name(call.name)
    view = schedules.tenant(tenant)
    try:
        if call.action == "once":
            return _once(view, schedule_id, call, version, origin, note)
        if call.action == "recurring":
            return _recurring(view, schedule_id, call, version, note)
        if call.action == "cancel":
            return view.cancel(schedule_id)
        return getattr(view, call.action)(schedule_id).state
    except (ScheduleSettled, ScheduleNotFound) as error:
        return type(error).__name__
    except StoreUnavailable:
        return "unknown"


def main():
    print("<client ready>")
    orders, versions = Path("calls.pickle"), itertools.count()
    while not orders.exists():
        time.sleep(0.02)
    origin, calls = pickle.loads(orders.read_bytes())
    for call in calls:
        time.sleep(max(origin + call.at - true_time(), 0))
        for version in versions:
            note = {"name": call.name, "action": call.action, "version": version, "began": true_time()}
            answer = _answer(call, version, origin, note)
            record("call", answer=answer, at=true_time(), **note)
            if answer != "unknown":
                break
            time.sleep(0.1)
    print("<client done>")
    time.sleep(24 * 3600)  # Faults that are still planned need a process to strike.


if __name__ == "__main__":
    main()
