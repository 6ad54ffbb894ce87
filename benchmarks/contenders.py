"""The schedulers: their settings, and how each is given its schedules."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

from celery import Celery
from redbeat import RedBeatSchedulerEntry
from redbeat.decoder import to_timestamp
from redbeat.schedulers import get_redis
from redbeat.schedules import rrule

from benchmarks.app import PERIOD, PLAN_FILE, REASON, TASK, schedule_id
from celery_txsched import Schedules

Kind = Literal["recurring", "one-shot"]
KINDS: tuple[Kind, ...] = ("recurring", "one-shot")
# Each account's due time, as a Unix time.
Plan = Mapping[int, float]

_FIRST_ACCOUNT = 100_000


def accounts(count: int, skip: int = 0) -> range:
    return range(_FIRST_ACCOUNT + skip, _FIRST_ACCOUNT + skip + count)


def moment(unix_time: float) -> datetime:
    return datetime.fromtimestamp(unix_time, timezone.utc)


def place_in_txsched(
    app: Celery,
    plan: Iterable[tuple[int, float]],
    kind: Kind = "one-shot",
    *,
    tenant: str | None = None,
    reason: str = REASON,
    **policy: Any,
) -> None:
    task = app.tasks[TASK]
    with Schedules(app).tenant(tenant).batch() as batch:
        for account, due in plan:
            name, call = schedule_id(account), task.s(account, reason)
            if kind == "recurring":
                receipt = batch.recurring(name, call, every=PERIOD, start_at=moment(due), **policy)
            else:
                receipt = batch.once(name, call, at=moment(due), **policy)
    receipt.result()


def save_in_redbeat(app: Celery, plan: Iterable[tuple[int, float]], kind: Kind) -> None:
    for account, due in plan:
        if kind == "recurring":
            cadence, last_run_at = PERIOD, moment(due - PERIOD)
        else:
            cadence, last_run_at = rrule("SECONDLY", dtstart=moment(due), count=1), None
        name, args = schedule_id(account), [account, REASON]
        RedBeatSchedulerEntry(name, TASK, cadence, args, last_run_at=last_run_at, app=app).save()


def _place_in_redbeat(app: Celery, _: Path, plan: Plan, kind: Kind) -> None:
    save_in_redbeat(app, plan.items(), kind)
    # save() scores an entry with a past last_run_at too early, and RedBeat would reload it on every tick.
    # These are the scores that it would have left, had it run each entry a period ago.
    scores = {
        RedBeatSchedulerEntry.generate_key(app, schedule_id(account)): to_timestamp(moment(due))
        for account, due in plan.items()
    }
    get_redis(app).zadd(app.redbeat_conf.schedule_key, scores)


def _place_in_file(_: Celery, directory: Path, plan: Plan, kind: Kind) -> None:
    assert kind == "recurring"
    with (directory / PLAN_FILE).open("a") as file:
        file.writelines(json.dumps(item) + "\n" for item in plan.items())


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    # Given the store's URL.
    settings: Callable[[str], dict[str, Any]]
    place: Callable[[Celery, Path, Plan, Kind], None]
    # A first guess at what each schedule adds to its start-up.
    seconds_to_load_one: float = 0


TXSCHED = Contender(
    "celery-txsched",
    "benchmarks.app",
    lambda url: {"beat_scheduler": "txsched", "txsched_url": url, "imports": ["celery_txsched.worker"]},
    lambda app, _, plan, kind: place_in_txsched(app, plan.items(), kind),
)
REDBEAT = Contender(
    "RedBeat",
    "benchmarks.app",
    lambda url: {"beat_scheduler": "redbeat.RedBeatScheduler", "redbeat_redis_url": url, "redbeat_lock_key": None},
    _place_in_redbeat,
)
STOCK = Contender(
    "Stock beat",
    "benchmarks.stock_app",
    lambda _: {"beat_scheduler": "celery.beat:Scheduler"},
    _place_in_file,
    0.0002,
)
DJANGO = Contender(
    "django-celery-beat",
    "benchmarks.django_app",
    lambda _: {"beat_scheduler": "django_celery_beat.schedulers:DatabaseScheduler"},
    _place_in_file,
    0.0015,
)
