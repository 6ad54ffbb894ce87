"""What release 2.0 stored, sent and exported. Every later release must open it whole, and carry on."""

import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import pytest

from celery_txsched import signals
from celery_txsched.beat.alerts import Alerts
from celery_txsched.protocol.ext import THROTTLE, move_of
from celery_txsched.protocol.features import RELEASES
from celery_txsched.service.calls.carried import Context, context_in
from celery_txsched.service.locks import TaskLock
from celery_txsched.service.outbox import rows
from celery_txsched.service.outbox.tables import INSERT
from celery_txsched.store import gauges, holds, outages, outbox, presence, queries, received, transfers
from tests.format import test_release_1_0 as release_1_0
from tests.format.make_snapshot import NAMESPACE
from tests.format.scenes_2_0 import QUEUE, SETTINGS
from tests.format.snapshot import SOURCES, Snapshot, standing, started
from tests.importers.conftest import command
from tests.outbox.shops import AlchemyShop, Shop

SNAPSHOT = Snapshot("2.0")
ROWS = [line.split() for line in (SNAPSHOT.directory / "outbox_rows.txt").read_text().splitlines()[1:]]
only_from_redis = pytest.mark.parametrize("source", ["redis"])

# The next three due times of each schedule of the tenant "times", in UTC, in 2027.
UPCOMING = {
    "cron-list": ["01-05 00:00", "01-08 08:30", "01-12 00:00"],
    "rrule": ["01-06 13:00", "01-07 15:00", "01-20 13:00"],
    "steps": ["01-31 08:00", "02-28 08:00", "03-31 07:00"],
    "drops": ["01-11 09:00", "01-25 09:00", "02-01 09:00"],
    "postpones": ["01-11 09:00", "01-19 09:00", "02-09 09:00"],
    "advances": ["01-06 10:00", "01-13 10:00", "01-22 10:00"],
}
STORED = {
    **release_1_0.STORED,
    **dict.fromkeys(UPCOMING, ("active", [])),
    **dict.fromkeys(("debounced", "forward", "put-off", "silent", "watched"), ("active", [])),
    **dict.fromkeys(("marked", "shelved", "shelved-with-all"), ("active", [])),
    **dict.fromkeys(("context", "overridden", "own", "permitted", "triggered-once"), ("active", ["queued"])),
    **dict.fromkeys(("behind-orphan", "in-line", "stalled"), ("active", ["waiting"])),
    **dict.fromkeys(("limited", "ended-failing", "ended-retrying", "ended-steering"), ("active", ["running"])),
    "dismissed": ("finished", ["failed"]),
    "handed-back": ("active", ["retrying"]),
    "retried": ("finished", ["failed", "queued"]),
    "skipped": ("active", ["skipped"]),
    "throttled": ("active", ["succeeded"]),
    "until": ("paused", []),
}
IN_FLIGHT = [
    *("context", "ended-retrying", "handed-back", "overridden", "own arguments", "permitted", "retried"),
    "triggered-once",
]
STARTED = [
    *release_1_0.STARTED,
    *IN_FLIGHT,
    *("behind-orphan", "in-line", "stalled", "shelved", "shelved-with-all"),
    *("debounced", "forward", "marked", "steered by an ending", "throttled"),
]


@pytest.fixture(params=SOURCES)
def source(request):
    return request.param


@pytest.fixture
def world(make_world, source):
    return SNAPSHOT.load(make_world(**SETTINGS), source)


def at(time):
    return datetime.fromisoformat(f"2027-{time}+00:00")


def test_it_opens_whole(world, source):
    stored, lines, now = dict(STORED), dict(SNAPSHOT.lines), SNAPSHOT.lines_now(world)
    if source == "export":  # An import takes back the permits of runs that have not started.
        stored["permitted"] = ("active", ["waiting"])
        del lines["permitted"], now["permitted"]
    assert standing(world) == stored and now == lines

    place, ops, times = world.schedules, world.schedules.tenant("ops"), world.schedules.tenant("times")
    assert {name: times.upcoming(name, 3) for name in UPCOMING} == {
        name: list(map(at, due)) for name, due in UPCOMING.items()
    }
    # Whoever read these before an upgrade can still edit with them.
    assert [times.get(name).revision for name in ("cron-list", "rrule", "advances")] == [
        101870480,
        492812077,
        722531653,
    ]
    assert [ops.get(name).next_due_at for name in ("forward", "put-off", "skipped")] == [
        *map(at, ("01-04 12:05:01", "01-05 06:00", "01-06 00:00"))
    ]
    assert ops.upcoming("forward", 2)[1] == at("01-06 00:00")
    assert THROTTLE.of(queries.record_of(world.store, "ops", "throttled")) == timedelta(seconds=60)
    assert ops.get("until").paused_until == at("01-04 12:05:21")
    assert place.get("overridden").overrides == ("grace", "cron", "args")
    assert place.revert("overridden").args == ["coded"]
    failing = [each.id for each in place.find(failing=True, all_tenants=True)]
    assert failing == ["failed", "lost", "refused", "retried", "silent"]

    shop, us = times.calendars()
    assert (shop.tenant, shop.dates) == ("times", ((date(2027, 1, 7), date(2027, 1, 15)),))
    assert [shop.is_working_day(f"2027-01-{day}") for day in (12, 13)] == [False, True]
    assert (us.tenant, us.weekdays, us.source, us.last_day) == (None, ("SAT", "SUN"), "country US", date(2057, 12, 31))
    terms = [(each.name, each.at_once, each.rate, each.tenant_at_once) for each in place.limits()]
    assert terms == [("single", 1, None, None), ("vendor", 2, "100/m", 1)]


def test_it_carries_on(world, source):
    assert world.schedules.release(all_tenants=True) == (source == "redis")
    world.advance(-1)  # A message is taken for lost only if a worker served its queue before it was sent.
    world.announce_worker(*SNAPSHOT.queues)
    world.advance(1)
    SNAPSHOT.carry_on(world)

    # This retry's message was the former store's. It is sent again below, once it is stale.
    assert started(world) == sorted(name for name in STARTED if (name, source) != ("ended-retrying", "export"))
    seconds = {ran.args[0]: (ran.at - at("01-04 12:04:41")).total_seconds() for ran in world.ran if ran.args}
    waited = {"forward": 20, "debounced": 30, "throttled": 60, "stalled": 60}
    if source == "redis":  # An export has no holds, no leases, and no permits of deleted schedules.
        waited |= {"steered by an ending": 50, "behind-orphan": 60, "shelved": 100}
    assert {name: seconds[name] for name in waited} == waited

    world.advance(600)
    for _ in range(5):
        world.announce_worker(*SNAPSHOT.queues)
        world.beat.keep_house()
        world.run(5, lambda: SNAPSHOT.work(world))
    after = standing(world)
    assert [after[name] for name in ("limited", "until", "ended-failing", "ended-retrying", "ended-steering")] == [
        *[("finished", ["lost"]), ("active", []), ("active", ["failed"])],
        *[("active", ["succeeded"]), ("active", ["succeeded"] * 2)],
    ]
    assert [(each.in_use, each.waiting) for each in world.schedules.limits()] == [(0, 0), (0, 0)]
    # The same code has the same fingerprints, so an upgrade is not taken for an edit.
    assert world.schedules.get("overridden").overrides == ("grace", "cron", "args")
    assert [len(world.schedules.changes(name)) for name in ("crontab", "lazy", "custom", "overridden")] == [1, 1, 1, 3]

    ops = world.schedules.tenant("ops")
    assert [each.id for each in ops.find(failing=True)] == ["silent", "watched"]
    ops.trigger("silent")
    SNAPSHOT.work(world)
    assert ops.get("silent").last_error is None


def test_each_cadence_fires(world):
    world.schedules.release(all_tenants=True)
    for each in list(world.schedules.find(all_tenants=True)):
        if each.id not in UPCOMING and not each.declared:
            world.schedules.tenant(each.tenant).delete(each.id)
    while world.beat.walk():
        pass
    for world.now in sorted({at(due[0]) for due in UPCOMING.values()}):
        SNAPSHOT.work(world)
    first = {ran.args[0]: ran.at for ran in reversed(world.ran) if ran.occurrence.tenant == "times"}
    assert first == {name: at(due[0]) for name, due in UPCOMING.items()}


@only_from_redis
def test_nothing_starts_until_the_holds_end(world):
    standing_holds = {each.note: (each.tenant, each.all_tenants, each.until) for each in world.schedules.holds()}
    assert standing_holds == {"Upgrading": (None, True, None), "Unpaid": ("timed", False, at("01-04 12:06:21"))}
    assert {each.note: each.until for each in holds.past(world.store)}["Over"] == at("01-04 12:04:41")
    assert {world.deliver(message) for message in SNAPSHOT.take(world)} == {False}
    world.fire()
    world.schedules.release(all_tenants=True)
    SNAPSHOT.work(world)
    assert {*IN_FLIGHT, "shelved-with-all"} <= set(started(world)) and "shelved" not in started(world)


@only_from_redis
def test_messages_in_flight_start_once_with_no_beat(world):
    world.schedules.release(all_tenants=True)
    messages = world.take(QUEUE)
    assert [world.deliver(message) for message in messages * 2] == [True] * 8 + [False] * 8
    assert started(world) == IN_FLIGHT
    headers = {each.headers["periodic_task_name"]: each.headers for each in messages}
    links = {"otel": ("a1".zfill(32), "b2".zfill(16), True)}
    assert context_in({"headers": headers["context"]}) == Context({"user": "ann"}, links)
    assert {ran.args[0]: ran.occurrence.tenant for ran in world.ran}["context"] == "ops"


@only_from_redis
def test_what_only_redis_holds(world):
    store, now = world.store, world.now
    use = [(each.in_use, each.running, each.waiting, each.started) for each in world.schedules.limits()]
    assert use == [(1, 1, 1, 0), (2, 1, 2, 1)]
    for kind in (presence.BeatPresence, presence.WorkerPresence):
        assert [(each.release, each.features) for each in presence.known(store, kind)] == [("2.0.0", RELEASES["2.0"])]
    assert [each.schedule_id for each in received.listed_by(store, "worker1")] == ["context"]
    lengths = sorted((each.of, (each.until - each.since).seconds) for each in outages.past(store))
    assert lengths == [("beats", 120), ("broker", 10), ("broker", 10)]
    assert gauges.gauges(store, now).clock_jump == (at("01-04 12:02"), timedelta(seconds=-30))
    assert move_of(queries.record_of(store, "ops", "put-off")).slot == at("01-05 00:00")
    assert store.left_counts(now) == {"cadence:lunar": 3}
    assert [(each.name, each.parked) for each in outbox.reports(store, now)] == [("default", 1)]
    assert transfers.were_seen(store, "redbeat", [b"\xfe seen", b"other"]) == [True, False]
    assert [store.calendars.walk_of(("times", name)) is None for name in ("shop", "deleted")] == [False, False]

    freed = []
    lock = TaskLock(store, "a lock", lambda: freed.append(world.schedules.tenant("ops").get("context").state), None)
    lock.free_if_orphaned()
    world.schedules.tenant("ops").cancel("context")
    lock.free_if_orphaned()
    assert freed == ["cancelled"]


@only_from_redis
def test_alerts_that_no_beat_had_sent_are_sent(world):
    heard = []

    def note(signal, schedule, **_):
        heard.append((schedule.id, signal is signals.schedule_failing))

    for signal in (signals.schedule_failing, signals.schedule_recovered):
        signal.connect(note, sender=world.app)
    for partition in world.store.namespace.partitions():
        Alerts(world.app, world.store, "beat", in_threads=False).attend(partition, world.now)
    failing = [(name, True) for name in ("failed", "lost", "refused", "silent", "dismissed", "retried")]
    assert sorted(heard) == sorted([*failing, ("dismissed", False)])


@only_from_redis
def test_an_outbox_delivers_each_row_once(world, make_world, shared_redis, tmp_path):
    writer = make_world(txsched_url=shared_redis.url, txsched_namespace=NAMESPACE)
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as database:
        database.executescript((SNAPSHOT.directory / "outbox.sql").read_text())
        written_for = rows.store_number(writer.store)
        for table in ("txsched_outbox", "txsched_outbox_state"):
            database.execute(f"UPDATE {table} SET store = {rows.store_number(world.store)} WHERE store = {written_for}")
    with closing(Shop(world, f"sqlite:///{tmp_path}/shop.db")) as shop:
        assert shop.pending() == 4
        # Were its receipt not found, this row would now be applied.
        world.schedules.tenant("shop").once("refused", world.job, after=60)
        assert shop.poll().pending == 0
        assert [(name, "There is no schedule" in why) for name, why in shop.parked()] == [
            *[("parked", True), ("refused", True)]
        ]
    place = world.schedules.tenant("shop")
    assert {each.id: each.state for each in place.find()} == dict.fromkeys(
        ("from-a-row", "marked", "refused", "triggered-once"), "active"
    )
    assert len(place.history("triggered-once")) == 1


@only_from_redis
def test_a_row_of_each_command_is_delivered(world, tmp_path):
    with closing(AlchemyShop(world, f"sqlite:///{tmp_path}/shop.db")) as shop:
        for lane, payload in ROWS:
            assert rows.lanes_of(rows.decode_row(None, bytes.fromhex(payload)).command)[0] == int(lane)
            row = rows.NewRow(rows.store_number(world.store), int(lane), rows.new_uid(), 0, bytes.fromhex(payload))
            shop.database.change(INSERT, row._asdict())
        assert shop.poll().pending == 0 and shop.parked() == []

    place, placed = world.schedules, world.schedules.tenant("rows")
    assert {each.id: (each.state, each.next_due_at) for each in placed.find()} == {
        "cron-list": ("paused", at("01-05 09:00")),
        "debounce": ("active", at("01-04 12:05:11")),
        "edited": ("active", at("01-04 22:00")),
        "limited": ("active", at("02-01 00:00")),
        "orphaned": ("cancelled", at("01-04 12:05:41")),
        "rrule": ("active", at("01-13 08:00")),
        "skip": ("active", at("01-19 09:00")),
        "steps": ("active", at("02-02 00:00")),
        "throttle": ("cancelled", at("01-04 12:04:41")),
    }
    edited = placed.get("edited")
    assert (edited.args, edited.policy["end_at"].year, edited.created_by) == ([1], 2028, "ann@web1")
    assert (placed.get("cron-list").paused_until, placed.get("limited").policy["limit"]) == (
        at("01-06 00:00"),
        "vendor",
    )
    assert [place.get(name).overrides for name in ("crontab", "overridden")] == [("grace",), ()]
    assert (place.get("once").next_due_at, place.get("lost").failure_count) == (at("01-04 13:04:41"), 0)
    after = standing(world)
    assert [after.get(name) for name in ("once", "cron", "child", "gone", "missed", "edited")] == [
        *[("paused", ["queued"]), ("active", ["queued"]), ("cancelled", []), None],
        *[("finished", ["missed", "queued"]), ("active", ["queued"])],
    ]


@only_from_redis
def test_doctor_finds_nothing_against_going_back_to_it(world):
    result = command(world, "doctor", "--for-release", "2.0.1")
    assert result.exit_code == 0, result.output
    assert command(world, "doctor", "--for-release", "1.0").exit_code == 1
