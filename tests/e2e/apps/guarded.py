"""Tasks for the tests of the guard. Each takes a name, under which it records its starts."""

import asyncio
import ctypes
import os
import signal
import sys
import time
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import billiard
from app_base import app, record
from celery import chord, signals
from celery.exceptions import Reject

from celery_txsched import CancelPeriodic, Next, Schedules, current_occurrence, handles, periodic

if os.environ.get("SPAWN_WITH_BILLIARD"):
    billiard.set_start_method("spawn", force=True)

IMPORTED_BY = os.getpid()
schedules = Schedules(app)


@signals.after_task_publish.connect
def note_message(headers, body, routing_key, **_):
    record("published", id=headers["id"], headers=headers, body=body, queue=routing_key)


def start(name, **fields):
    occurrence = current_occurrence()
    record(
        "start",
        name=name,
        key=occurrence and occurrence.key,
        due_at=occurrence and occurrence.due_at,
        imported_by=IMPORTED_BY,
        **fields,
    )


def wait_for_gate(name):
    while not (Path(__file__).parent / f"gate-{name}").exists():
        time.sleep(0.02)


def is_first_time(name):
    mark = Path(__file__).parent / f"mark-{name}"
    was_there = mark.exists()
    mark.touch()
    return not was_there


@app.task
def job(name):
    start(name)
    return name


@app.task
def gated(name):
    start(name)
    wait_for_gate(name)
    return name


@app.task(acks_late=True)
def gated_late(name):
    return gated(name)


@app.task
def fail(name):
    start(name)
    raise ValueError(name)


@app.task
def callback(*received, name):
    start(name)


@app.task(bind=True)
def retry_twice(task, name):
    start(name)
    if task.request.retries < 2:
        raise task.retry(countdown=0, headers={"own": "header"})
    return task.request.headers["own"]


@app.task(bind=True, autoretry_for=[ValueError], default_retry_delay=0, max_retries=1)
def autoretry(task, name):
    start(name)
    raise ValueError(name)


@app.task(bind=True)
def replaced(task, name):
    start(name)
    if not task.request.retries:
        raise task.retry(countdown=0)
    return task.replace(retry_twice.s(name))


@app.task
def place(*received, name):
    """Shows which tenant it is pinned to."""
    start(name, tenant=schedules.once(name, job.s(name), after=10**6).schedule.tenant)


@app.task
def branch_out(name):
    place.delay(name=f"{name}-child")
    (place.si(name=f"{name}-first") | place.si(name=f"{name}-second")).delay()
    chord([place.si(name=f"{name}-head1"), place.si(name=f"{name}-head2")], place.si(name=f"{name}-body")).delay()
    place(name=name)


@app.task
def place_after_gate(name):
    gated(f"{name}-waiting")
    place(name=name)


@app.task
def never_yield(name, seconds, how):
    start(name)
    if how == "holding the GIL":
        ctypes.PyDLL(None).sleep(seconds)
    elif how == "spinning":
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            pass
    else:
        ctypes.CDLL(None).sleep(seconds)


def die_once(name):
    start(name)
    if is_first_time(name):
        os.kill(os.getpid(), signal.SIGKILL)


app.task(name="tasks.die")(die_once)
app.task(name="tasks.die_late", acks_late=True)(die_once)
app.task(name="tasks.die_and_reject", acks_late=True, reject_on_worker_lost=True)(die_once)
app.task(name="tasks.die_and_retry", retry_on_worker_lost=True, default_retry_delay=0)(die_once)


@app.task
def leave(name):
    start(name)
    if name == "escaping":
        raise asyncio.CancelledError
    sys.exit(3)


@app.task(acks_late=True)
def reject_once(name):
    start(name)
    if is_first_time(name):
        raise Reject("not now", requeue=True)


@app.task
def page(name, number=1):
    start(name, number=number)
    return Next(after=0, kwargs={"number": number + 1}) if number < 3 else None


@app.task(autoretry_for=[Exception], default_retry_delay=0)
def give_up(name):
    start(name)
    raise CancelPeriodic


@periodic(every=3600, initial_delay=0, id="returns-timedelta")
@app.task
def returns_timedelta():
    return timedelta(days=2)


@periodic(every=3600, initial_delay=0, id="returns-datetime")
@app.task
def returns_datetime():
    return datetime(2100, 1, 1, tzinfo=timezone.utc)


@dataclass
class Greeting:
    name: str


@handles(Greeting)
def greet(message):
    start(message.name, type=type(message).__name__)


@handles("drip")
def drip(message):
    start(message["name"], type=type(message).__name__)
