"""What release 1.0 could store, made in a `World`. Every snapshot has these."""

from datetime import datetime, timezone
from decimal import Decimal

from celery import chain
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, schedule

from celery_txsched import Next
from celery_txsched.store import transfers
from celery_txsched.store.keys import address_of

ENTRIES = {
    "crontab": {"task": "job", "schedule": crontab(0, 3, "mon", "1-7"), "args": ["crontab"]},
    "lazy": {"task": "job", "schedule": 3600, "args": [BeatLazyFunc(str, "lazy")]},
    # Its own clock stands still, so it is never due.
    "custom": {"task": "job", "schedule": schedule(86400, nowfun=lambda: datetime(2027, 1, 1, tzinfo=timezone.utc))},
}
SETTINGS = {"txsched_partitions": 3, "beat_schedule": ENTRIES}
TYPED = [2**70, 1.5, None, [], "é", Decimal("1.10"), datetime(2027, 1, 1, tzinfo=timezone.utc), b"\xff"]


def closed_runs(world):
    """Each way in which a run can end."""
    place, job = world.schedules, world.job
    place.once("lost", job.s(), after=0)
    world.fire()
    world.begin(*world.take()).die()
    place.once("expired", job.s().set(queue="unserved", expires=5), after=0)
    place.once("missed", job.s(), after=-60, grace=1)
    place.once("failed", job.s("failed"), after=1, continue_on_error=False)
    place.once("spent", job.s(), after=1)
    place.tenant("acme").recurring("steered", job.s("first"), every=50)
    place.tenant("a:b é").recurring("delay", job.s("delay"), delay=70, delay_after_error=5, max_runs=99)

    def during():
        if world.ran[-1].args == ("failed",):
            raise ValueError("It broke.")
        return Next(args=["steered"]) if world.ran[-1].args == ("first",) else None

    world.during = during
    for _ in range(32):
        world.beat.keep_house()
        world.run(5)


def waiting_schedules(world):
    place, job = world.schedules, world.job
    place.once("pending", job.s("pending", typed=TYPED).set(headers={"trace": "x"}), after=100, parents=["user:1"])
    place.once("large", job.s("large", "x" * 2000), after=100, jitter=5, on_crash="rerun")
    place.once("canvas", chain(job.si(1), job.si(2)), after=86400)
    place.once("cancelled", job.s(), after=100)
    place.cancel("cancelled")
    bounds = {"start_at": "2027-01-01T00:00:00Z", "end_at": "2030-01-01T00:00:00Z"}
    place.recurring("paused", job.s(), cron="0 9 * * MON", time_zone="Asia/Tokyo", **bounds)
    place.pause("paused", "Ask Finance")
    place.once("damaged", job.s(), after=0)
    world.redis.set(world.store.namespace.partition_of(None).record(address_of(None, "damaged")), b"junk")
    transfers.note_imported(world.store, "redbeat", ["spent"])


def open_runs(world):
    """Each phase of a run. Returns the message of the running one."""
    place, job = world.schedules, world.job
    place.once("retrying", job.s("retrying"), after=0)
    world.during = lambda: job.retry(countdown=30, queue="retries")
    world.fire()
    world.deliver(*world.take())
    for name, overlap in (("held", "queue"), ("skipping", "skip")):
        place.recurring(name, job.s(name), every=1, initial_delay=0, overlap=overlap, max_runs=2)
    world.fire()
    world.advance(1)
    world.fire()
    place.recurring("skipping", job.s("edited"), every=3600)
    place.trigger("paused")
    place.once("queued", job.s("withdrawn"), after=0)
    world.fire()
    place.once("queued", job.s("queued"), after=0, grace=3600)
    place.once("running", job.s("running").set(queue="running"), after=0)
    world.fire()
    place.once("refused", job.s("refused"), after=0)
    world.beat.refusal = "The broker said no."
    world.fire()
    return world.begin(*world.take("running"))
