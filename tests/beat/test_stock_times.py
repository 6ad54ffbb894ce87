"""The same entries fall due when they do under stock beat."""

from datetime import datetime, timedelta, timezone

import pytest
from celery.schedules import crontab, schedule, solar

from tests.support.stock import follow_world_clock, stock_times, to_second
from tests.support.world import START

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
BERLIN = {"timezone": "Europe/Berlin"}


def tokyo_crontab(world):
    return crontab(0, 9, nowfun=lambda: world.now.astimezone(timezone(9 * HOUR)))


@pytest.mark.parametrize(
    ("settings", "make_entry", "span"),
    [
        ({}, lambda _: {"schedule": 600}, HOUR),
        ({}, lambda _: {"schedule": 90.0}, HOUR / 6),
        ({}, lambda _: {"schedule": 5 * HOUR}, DAY),
        ({}, lambda _: {"schedule": schedule(7 * HOUR)}, DAY),
        ({}, lambda _: {"schedule": HOUR, "relative": True}, 3 * HOUR),
        ({}, lambda _: {"schedule": HOUR, "last_run_at": START}, 3 * HOUR),
        ({}, lambda _: {"schedule": HOUR, "last_run_at": START.replace(tzinfo=None)}, 3 * HOUR),
        ({}, lambda _: {"schedule": crontab(0, 3), "last_run_at": START - 9 * DAY}, 2 * DAY),
        ({}, lambda _: {"schedule": crontab("*/20", "13,14", day_of_week="mon")}, DAY),
        (BERLIN, lambda _: {"schedule": crontab(30, 7)}, 3 * DAY),
        ({**BERLIN, "enable_utc": False}, lambda _: {"schedule": crontab(30, 7)}, 3 * DAY),
        ({"enable_utc": False}, lambda _: {"schedule": crontab(30, 7)}, 3 * DAY),
        (BERLIN, lambda world: {"schedule": tokyo_crontab(world)}, 3 * DAY),
        (BERLIN, lambda _: {"schedule": solar("sunrise", 52.5, 13.4)}, 3 * DAY),
    ],
)
def test_an_entry_runs_when_stock_beat_sends_it(make_world, settings, make_entry, span):
    world = make_world(**settings)
    follow_world_clock(world)
    world.advance(7 * 60 + 11)
    span += timedelta(seconds=20)
    expected = stock_times(world, {"task": "job", **make_entry(world)}, span)
    world.app.conf.beat_schedule = {"a": {"task": "job", **make_entry(world)}}
    world.run(span)
    ours = [to_second(ran.at) for ran in world.ran]
    assert len(ours) == len(expected) >= 2
    assert all(abs(one - other) <= timedelta(seconds=1) for one, other in zip(ours, expected, strict=True))


@pytest.mark.parametrize("late", [100, 400, 3600 + 100, 3600 + 400])
@pytest.mark.parametrize("deadline", [None, 300])
def test_the_starting_deadline_lets_through_what_stock_beat_does(make_world, deadline, late):
    world = make_world(beat_cron_starting_deadline=deadline)
    follow_world_clock(world)
    hourly = crontab(0, app=world.app)
    beat = world.new_beat({"a": {"task": "job", "schedule": hourly}})
    world.advance(3600 + late)
    world.work(beat)
    assert len(world.ran) == hourly.is_due(START).is_due == (deadline is None or late % 3600 < deadline)


class OnlyIsDue:
    """Due every 100 s. It asks to be asked every 40 s."""

    def __init__(self, world):
        self._world, self._asked = world, []
        self._error = None

    def is_due(self, last_run_at):
        self._asked.append((self._world.now - START).total_seconds())
        if self._error:
            raise self._error
        return (self._world.now - last_run_at).total_seconds() >= 100, 40


@pytest.fixture
def custom(world):
    follow_world_clock(world)
    custom = OnlyIsDue(world)
    world.app.conf.beat_schedule = {"a": {"task": "job", "schedule": custom}}
    return custom


def test_no_beat_asks_a_custom_schedule_sooner_than_it_says(world, custom):
    for _ in range(25):
        world.work(world.new_beat(world.app.conf.beat_schedule))
        world.advance(10)
    assert custom._asked == [0, 40, 80, 120, 160, 200, 240]
    assert world.starts() == [120, 240]


def test_a_custom_schedule_skips_what_it_missed_while_paused(world, custom):
    world.run(10)
    world.schedules.pause("a")
    world.run(990)
    world.schedules.resume("a")
    world.run(200)
    assert [round(start) for start in world.starts()] == [1120]


def test_a_custom_schedule_that_raises_shows_why_and_recovers(world, custom):
    world.schedules.once("neighbour", world.job.s("neighbour"), after=0)
    custom._error = OSError("no route to postgres://app:hunter2@db/calendar")
    world.run(60)
    assert [list(ran.args) for ran in world.ran] == [["neighbour"]]
    assert custom._asked == [0, 30]
    error = world.schedules.get("a").last_error
    assert "no route to" in error and "hunter2" not in error
    custom._error = None
    world.run(200)
    assert len(world.ran) == 2 and world.schedules.get("a").last_error is None


def test_a_custom_schedule_may_use_naive_times_and_name_no_next_time(world):
    class Naive:
        def now(self):
            return world.now.replace(tzinfo=None)

        def is_due(self, last_run_at):
            return self.now() > last_run_at, None

    world.app.conf.beat_schedule = {"a": {"task": "job", "schedule": Naive(), "last_run_at": datetime.min}}  # noqa: DTZ901
    world.run(600)
    assert world.starts() == [0, 300, 600]


def test_a_beat_without_the_declaration_leaves_it_to_the_one_that_has_it(world, custom):
    having, lacking = world.beat, world.new_beat()
    world.run(119)
    world.advance(1)
    world.work(lacking)
    assert world.ran == [] and world.schedules.get("a").attempt == 0
    world.advance(1)
    world.work(having)
    assert world.starts() == [121]
