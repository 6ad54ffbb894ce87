"""What release 2.0 added to the store and to messages, made in a `World`. Each job's first argument names it."""

import json
from datetime import timedelta
from unittest.mock import patch

from celery import signals

from celery_txsched import Next
from celery_txsched.protocol.recovery import Awaited
from celery_txsched.service.locks import TaskLock
from celery_txsched.service.ticket import ticket_of
from celery_txsched.store import alerts, jumps, outages, received, transfers
from celery_txsched.store.update import update
from tests.format import scenes_1_0
from tests.format.future import FEATURE, stored
from tests.format.snapshot import queue_key

# Apart from the messages of `scenes_1_0`.
QUEUE = "later"
ENTRIES = {
    **scenes_1_0.ENTRIES,
    "overridden": {"task": "job", "schedule": 86400, "args": ["coded"], "options": {"queue": QUEUE}},
}
SETTINGS = {
    **scenes_1_0.SETTINGS,
    "beat_schedule": ENTRIES,
    "txsched_calendars": {"us": {"country": "US", "weekdays": ["sat", "sun"]}},
    "txsched_limits": {"single": {"at_once": 1}},
    "txsched_carried_headers": ["user"],
}


def call(world, *args):
    return world.job.s(*args).set(queue=QUEUE)


def sent(world, schedule_id):
    """Fire, and take this schedule's message. The others stay in flight."""
    world.fire()
    key = queue_key(world, QUEUE)
    queued = world.redis.lrange(key, 0, -1)
    (message,) = [each for each in world.take(QUEUE) if each.headers["periodic_task_name"] == schedule_id]
    for each in queued:
        if message.delivery_tag.encode() not in each:
            world.redis.rpush(key, each)
    return message


def troubles(world):
    """Outages, and a deadline that passes during one. It takes two minutes, so it comes before the other scenes."""
    store, began = world.store, world.now
    world.beat.keep_house()
    for partition in store.namespace.partitions():
        alerts.keep(store, partition, world.now)
    for name, within in (("silent", 60), ("watched", 400)):
        world.schedules.tenant("ops").recurring(name, call(world, name), every=86400, expect_success_within=within)
    world.advance(120)
    world.beat.keep_house()
    for since in (began, began + timedelta(minutes=1)):
        outages.note_broker_down(store, since, since + timedelta(seconds=10), "The broker was away.")
    jumps.report(store, store.namespace.partitions()[0], world.now, timedelta(seconds=-30))
    transfers.note_seen(store, "redbeat", [b"\xfe seen"])


def cadences(world):
    place, start = world.schedules.tenant("times"), "2027-01-31T09:00:00+01:00"
    place.recurring(
        "cron-list", call(world, "cron-list"), cron=["0 9 * * TUE", "30 17 * * FRI"], time_zone="Asia/Tokyo"
    )
    place.recurring("steps", call(world, "steps"), every="1 month", start_at=start, time_zone="Europe/Berlin")
    rule = (
        "DTSTART;TZID=America/New_York:20270106T080000\nRRULE:FREQ=WEEKLY;COUNT=3\n"
        "RDATE;TZID=America/New_York:20270107T100000\nEXDATE;TZID=America/New_York:20270113T080000"
    )
    place.recurring("rrule", call(world, "rrule"), rrule=rule)


def calendars(world):
    """One is declared, and a tenant's own is edited. Another is deleted. The walks after those two are yet to begin."""
    place = world.schedules.tenant("times")
    place.set_calendar("shop", weekdays=["sun"])
    place.set_calendar("deleted", weekdays=["mon"])
    place.recurring("drops", call(world, "drops"), cron="0 9 * * MON", skip="us")
    place.recurring("postpones", call(world, "postpones"), cron="0 9 9,10,18 * *", skip="us", on_skip="next")
    fridays = {"every": "1 week", "start_at": "2027-01-08T10:00:00Z"}
    place.recurring("advances", call(world, "advances"), **fridays, skip="shop", on_skip="previous")
    world.fire()
    with patch("celery_txsched.service.calendars.verbs.begin_walk"):
        place.set_calendar("shop", dates=[("2027-01-07", "2027-01-15")], except_dates=["2027-01-13"])
        place.delete_calendar("deleted")


def verbs(world):
    place = world.schedules.tenant("ops")
    world.schedules.edit("overridden", cron="0 6 * * SAT", args=["overridden"], grace=600, note="Not on weekdays")
    for name in ("until", "forward", "put-off", "skipped", "own"):
        place.recurring(name, call(world, name), cron="0 0 * * *")
    place.pause("until", "Until the fix", until=world.now + timedelta(seconds=40))
    place.move("forward", after=20)
    place.move("put-off", at="2027-01-05T06:00:00Z")
    place.skip("skipped")
    place.debounce("debounced", call(world, "overtaken"), wait=30, max_wait=100)
    place.debounce("debounced", call(world, "debounced"), wait=30, max_wait=100)
    place.throttle("throttled", call(world, "first"), every=60)
    world.deliver(sent(world, "throttled"))
    place.throttle("throttled", call(world, "throttled"), every=60)
    for name in ("dismissed", "retried"):
        place.once(name, call(world, name), after=0)
        world.begin(sent(world, name)).end(ValueError("It broke."))
    place.dismiss("dismissed")
    place.retry("retried")
    place.trigger("own", args=["own arguments"])
    world.schedules.trigger("overridden")


def context(world):
    """A message with its placer's header and trace. A worker has received it, and it may have taken a lock."""
    from opentelemetry import trace  # Here, since reading a snapshot does not need it.

    def stamp(headers, **_):
        headers["user"] = "ann"

    span = trace.NonRecordingSpan(trace.SpanContext(0xA1, 0xB2, False, trace.TraceFlags(1)))
    signals.before_task_publish.connect(stamp)
    with trace.use_span(span):
        world.schedules.tenant("ops").once("context", call(world, "context"), after=0)
    signals.before_task_publish.disconnect(stamp)
    world.fire()
    queued = [json.loads(each)["headers"] for each in world.redis.lrange(queue_key(world, QUEUE), 0, -1)]
    (ticket,) = [ticket_of(headers) for headers in queued if headers["periodic_task_name"] == "context"]
    received.change(world.store, "worker1", [Awaited("ops", "context", ticket.key, ticket.serial, (0, 0))], [])
    TaskLock(world.store, "a lock", print, None).note(ticket)


def limits(world):
    """Runs that run, have a permit, wait for room and wait for their tenant's; and a permit whose record is gone."""
    world.schedules.set_limit("vendor", at_once=2, tenant_at_once=1, rate="100/m")

    def place(tenant, name, limit):
        world.schedules.tenant(tenant).once(name, call(world, name), after=0, limit=limit)
        world.fire()

    place("acme", "limited", "vendor")
    world.begin(sent(world, "limited")).die()
    for tenant, name in (("acme", "stalled"), ("ops", "permitted"), ("times", "in-line")):
        place(tenant, name, "vendor")
    place("acme", "orphan", "single")
    world.begin(sent(world, "orphan")).die()
    world.schedules.tenant("acme").delete("orphan")
    place("acme", "behind-orphan", "single")


def endings(world):
    """Of runs whose record needed a later release for a while. No beat has closed them."""
    ends = {
        "ended-steering": Next(after=50, args=["steered by an ending"]),
        "ended-failing": ValueError("It broke."),
        "ended-retrying": lambda: world.job.retry(countdown=1),
    }
    for name, end in ends.items():
        world.schedules.recurring(name, call(world, name), every=86400, initial_delay=0)
        run = world.begin(sent(world, name))
        update(world.store, None, name, lambda record, _: (record, None))  # Folds the start in.
        record = stored(world, name)
        record.needs = [FEATURE]
        record.save()
        run.end(end)
    world.fire()
    for name in ends:
        record = stored(world, name)
        record.needs = []
        record.save()


def holds(world):
    """One that has ended, and had a retry handed back; a tenant's, with an end; and the namespace's."""
    ended, timed = world.schedules.tenant("ended"), world.schedules.tenant("timed")
    ended.once("handed-back", call(world, "handed-back"), after=0)
    world.begin(sent(world, "handed-back")).end(lambda: world.job.retry(countdown=1))
    ended.hold("Over")
    world.deliver(sent(world, "handed-back"))
    ended.release()
    timed.hold("Unpaid", until=world.now + timedelta(seconds=100))
    timed.once("shelved", call(world, "shelved"), after=0)
    world.fire()
    world.schedules.hold("Upgrading", all_tenants=True)
    world.schedules.once("shelved-with-all", call(world, "shelved-with-all"), after=0)
    world.fire()
