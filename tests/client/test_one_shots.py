import threading
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from celery_txsched import CancelPeriodic, InvalidSchedule, Next, ScheduleId, ScheduleNotFound, ScheduleSettled
from tests.support.world import START

DAY = timedelta(days=1)


def fail():
    raise RuntimeError("no luck")


def test_the_life_of_a_key(world):
    once = world.schedules.once
    assert once("a", world.job.s(1), after=60).outcome == "created"
    assert once("a", world.job.s(2), after=90).outcome == "rescheduled"
    kept = once("a", world.job.s(3), after=30, if_pending="keep")
    assert (kept.outcome, kept.schedule.args) == ("kept", [2])
    world.run(89.999)
    assert world.ran == []
    world.run(1)
    assert once("a", world.job.s(4), after=0).outcome == "spent"
    assert world.schedules.cancel("a") is False
    assert once("a", world.job.s(5), after=10, if_spent="replace").outcome == "created"
    assert world.schedules.cancel("a") is True
    assert world.schedules.cancel("a") is False
    assert once("a", world.job.s(6), after=10).outcome == "created"
    world.run(DAY)
    assert [ran.args for ran in world.ran] == [(2,), (6,)]
    actions = [change.action for change in reversed(world.schedules.changes("a"))]
    assert actions == ["created", "edited", "created", "cancelled", "created"]


def test_it_is_active_until_its_run_closes(world):
    world.schedules.once("a", world.job, after=0)
    world.fire()
    assert (world.schedules.get("a").state, world.statuses("a")) == ("active", ["queued"])
    running = world.begin(world.take()[0])
    assert (world.schedules.get("a").state, world.statuses("a")) == ("active", ["running"])
    assert world.schedules.upcoming("a") == []
    world.advance(3)
    running.end()
    schedule = world.schedules.get("a")
    assert (schedule.state, schedule.run_count, schedule.last_run) == ("finished", 1, world.schedules.history("a")[0])
    run = schedule.last_run
    assert (run.started_at, run.finished_at, run.worker) == (START, START + timedelta(seconds=3), "worker1")


def test_a_past_time_fires_now_and_the_task_knows_its_occurrence(world):
    world.schedules.tenant("acme").once(ScheduleId("drip", 7), world.job, at="2027-01-04 12:59:59+01:00")
    world.work()
    (occurrence,) = [ran.occurrence for ran in world.ran]
    assert occurrence.key == world.schedules.tenant("acme").history("drip:7")[0].key
    assert (occurrence.schedule_id, occurrence.tenant, occurrence.node) == ("drip:7", "acme", "beat1")
    assert (occurrence.due_at, occurrence.fired_at) == (START - timedelta(seconds=1), START)


def test_closed_reopened_and_closed_again_terminates_once(world):
    expiry = ScheduleId("account-expiry", 42)
    world.schedules.once(expiry, world.job, after=30 * DAY)
    world.run(10 * DAY)
    assert world.schedules.cancel(expiry)
    world.run(5 * DAY)
    world.schedules.once("account-expiry:42", world.job, after=30 * DAY)
    world.run(100 * DAY)
    assert [ran.at for ran in world.ran] == [START + 45 * DAY]


def test_pause_recalls_a_queued_run_and_resume_fires_it_under_its_key(world):
    world.schedules.once("a", world.job, after=0)
    world.fire()
    (recalled,) = world.take()
    assert world.schedules.pause("a", note="checking").note == "checking"
    assert not world.deliver(recalled)
    world.run(60)
    assert world.schedules.resume("a").note is None
    world.work()
    assert [ran.occurrence.key for ran in world.ran] == [recalled.headers["id"]]
    assert world.statuses("a") == ["withdrawn", "succeeded"]


def test_rescheduling_keeps_a_pause(world):
    world.schedules.once("a", world.job.s(1), after=0, auto_start=False)
    assert world.schedules.once("a", world.job.s(2), after=0).schedule.state == "paused"
    world.run(60)
    assert world.ran == []


def test_changing_what_is_unknown_or_settled(world):
    world.schedules.once("done", world.job, after=0)
    world.work()
    for change in (world.schedules.pause, world.schedules.resume):
        with pytest.raises(ScheduleNotFound, match="'nobody'"):
            change("nobody")
        with pytest.raises(ScheduleSettled, match="finished"):
            change("done")
    assert world.schedules.cancel("nobody") is False
    assert world.schedules.history("nobody") == world.schedules.changes("nobody") == []


@pytest.mark.parametrize("cancel_while", ["running", "waiting"])
def test_a_cancel_that_comes_too_late_still_stops_the_retry(world, cancel_while):
    world.schedules.once("a", world.job, after=0)
    world.fire()
    running = world.begin(world.take()[0])
    if cancel_while == "running":
        assert world.schedules.cancel("a") is False
    running.end(lambda: world.job.retry(countdown=0))
    if cancel_while == "waiting":
        assert world.statuses("a") == ["retrying"]
        assert world.schedules.cancel("a") is False
    world.run(3600)
    assert len(world.ran) == 1 and world.schedules.once("a", world.job, after=0).outcome == "spent"


def test_a_cancel_that_comes_too_late_still_stops_next(world):
    world.schedules.once("a", world.job, after=0)
    world.during = lambda: (world.schedules.cancel("a"), Next(after=1))[1]
    world.run(60)
    assert len(world.ran) == 1 and world.schedules.get("a").state == "finished"


def test_next_rearms_it_and_cancel_periodic_frees_it(world):
    def body():
        if len(world.ran) == 3:
            raise CancelPeriodic
        return Next(after=10, args=[len(world.ran)])

    world.during = body
    world.schedules.once("a", world.job.s(0), after=0)
    world.run(3600)
    assert [ran.args for ran in world.ran] == [(0,), (1,), (2,)] and world.starts() == [0, 10, 20]
    assert (world.schedules.get("a").state, world.statuses("a")) == ("cancelled", ["succeeded"] * 3)


def test_placed_again_from_its_own_run_it_waits_for_that_run(world):
    world.schedules.once("a", world.job, after=0)
    world.fire()
    running = world.begin(world.take()[0])
    world.schedules.once("a", world.job, after=0, if_spent="replace")
    world.work()
    assert len(world.ran) == 1
    running.end()
    world.work()
    assert world.statuses("a") == ["succeeded", "succeeded"] and world.schedules.get("a").state == "finished"


def test_a_failed_one_shot_is_finished_and_found(world):
    world.during = fail
    world.schedules.once("a", world.job, after=0)
    world.work()
    (found,) = world.schedules.find(failing=True)
    assert (found.state, found.last_run.error) == ("finished", "RuntimeError: no luck")


def test_continue_on_error_false_makes_it_pending_again(world):
    world.during = fail
    world.schedules.once("a", world.job, after=0, continue_on_error=False, grace=60)
    world.fire()
    (first,) = world.take()
    world.deliver(first)
    schedule = world.schedules.get("a")
    assert (schedule.state, schedule.last_error) == ("paused", "RuntimeError: no luck")
    world.during = None
    world.advance(3600)
    assert world.schedules.resume("a").last_error is None
    world.fire()
    assert not world.deliver(first)
    world.work()
    assert [ran.occurrence.key for ran in world.ran] == [first.headers["id"]] * 2
    assert list(world.schedules.find(failing=True)) == []


def test_tenants_have_their_own_ids_whatever_characters_they_hold(make_world):
    world = make_world(txsched_partitions=4)
    places = [(None, "a:b"), ("a", "b"), ("a", "a:b"), ("a:a", "b"), ("a%3Aa", "b"), ("{x}\n*", "\0 ]東"), (None, ":")]
    for number, (tenant, name) in enumerate(places):
        assert world.schedules.tenant(tenant).once(name, world.job.s(number), after=1).outcome == "created"
    assert [each.id for each in world.schedules.tenant("a").find()] == ["a:b", "b"]
    assert not world.schedules.tenant("b").cancel("b") and world.schedules.get("b") is None
    assert {(each.tenant, each.id) for each in world.schedules.find(all_tenants=True)} == set(places)
    world.run(1)
    seen = {ran.args[0]: (ran.occurrence.tenant, ran.occurrence.schedule_id) for ran in world.ran}
    assert seen == dict(enumerate(places))


def test_a_task_fired_for_a_tenant_places_for_that_tenant_and_signs_with_its_id(world):
    def body():
        world.schedules.once("pinned", world.job, after=60)
        world.schedules.tenant(None).once("shared", world.job, after=60)

    world.during = body
    world.schedules.tenant("acme").once("a", world.job, after=0)
    world.work()
    assert world.schedules.tenant("acme").get("pinned").created_by == world.ran[0].occurrence.key
    assert [each.id for each in world.schedules.find()] == ["shared"]
    assert "@" in world.schedules.tenant("acme").get("a").created_by


@pytest.mark.parametrize("padding", [0, 500_000])
def test_arguments_come_back_exactly(world, padding):
    args = [2**80, [], {}, START, Decimal("1.10"), UUID(int=5), b"\xff\0", "東京 🎉", "x" * padding]
    placed = world.schedules.once("a", world.job.s(*args, empty=[]).set(priority=0), after=0).schedule
    for schedule in (placed, world.schedules.get("a")):
        assert (schedule.args, schedule.kwargs, schedule.options) == (args, {"empty": []}, {"priority": 0})
    world.work()
    assert (list(world.ran[0].args), world.ran[0].kwargs) == (args, {"empty": []})


def test_a_large_payload_is_kept_just_as_long_as_a_run_or_the_schedule_needs_it(world):
    def blobs():
        return [key for key in world.lasting_keys() if key.startswith("p:")]

    world.schedules.recurring("a", world.job.s("1" * 5000), every=60, initial_delay=0)
    world.beat.refusal = "down"
    world.fire()
    world.beat.refusal = None
    for digit in "23":
        world.schedules.recurring("a", world.job.s(digit * 5000), every=60)
    assert len(blobs()) == 2
    world.run(60)
    assert [ran.args[0][0] for ran in world.ran] == ["1", "3"] and len(blobs()) == 1


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({}, "exactly one of at= and after="),
        ({"at": START, "after": 1}, "exactly one of at= and after="),
        ({"at": datetime(2027, 1, 1)}, "zone"),  # noqa: DTZ001
        ({"at": "2027-01-01T00:00:00"}, "zone"),
        ({"at": datetime(9999, 1, 1, tzinfo=timezone.utc)}, "9999"),
        ({"after": float("nan")}, "nan"),
        ({"after": True}, "True"),
        ({"after": 1, "if_pending": "skip"}, "'replace' or 'keep'"),
        ({"after": 1, "jiter": 5}, "Did you mean 'jitter'"),
        ({"after": 1, "queue": "q"}, "go on the signature"),
        ({"after": 1, "max_runs": 2}, "recurring schedules only"),
        ({"after": 1, "parents": [5]}, "not an id"),
        ({"after": 1, "parents": map(str, range(10**12))}, "more than 32 parents"),
    ],
)
def test_a_refused_call_names_the_schedule_and_changes_nothing(world, keywords, cause):
    before = world.schedules.once("a", world.job.s(1), after=60).schedule
    with pytest.raises(InvalidSchedule, match=f"Schedule 'a': .*{cause}"):
        world.schedules.once("a", world.job.s(2), **keywords)
    assert world.schedules.get("a") == before


@pytest.mark.parametrize("bad", ["", None, 7, b"a", "é" * 257, "\ud800"], ids=repr)
def test_bad_ids_and_tenants(world, bad):
    with pytest.raises(InvalidSchedule, match="The id"):
        world.schedules.once(bad, world.job, after=1)
    if bad is not None:
        with pytest.raises(InvalidSchedule, match="The tenant"):
            world.schedules.tenant(bad)


def test_the_id_of_an_unsaved_row_is_refused():
    with pytest.raises(InvalidSchedule, match="save the row first"):
        ScheduleId("expiry", None)
    assert ScheduleId("expiry", 5) == ScheduleId("expiry", "5") == "expiry:5"


def test_a_live_id_keeps_its_kind(world):
    world.schedules.once("once", world.job, after=60)
    world.schedules.recurring("often", world.job, every=60)
    with pytest.raises(InvalidSchedule, match="in use by a one-shot"):
        world.schedules.recurring("once", world.job, every=60)
    with pytest.raises(InvalidSchedule, match="in use by a recurring"):
        world.schedules.once("often", world.job, after=60)
    world.schedules.cancel("often")
    assert world.schedules.once("often", world.job, after=60).outcome == "created"


def test_of_many_threads_one_creates_and_one_cancels(world):
    outcomes, cancels, barrier = [], [], threading.Barrier(8)

    def race():
        outcomes.append(world.schedules.once("a", world.job, after=60, if_pending="keep").outcome)
        barrier.wait()
        cancels.append(world.schedules.cancel("a"))

    threads = [threading.Thread(target=race) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["created"] + ["kept"] * 7 and sorted(cancels) == [False] * 7 + [True]


def test_a_task_whose_id_is_not_text_can_place_work(world):
    world.during = lambda: world.schedules.once("a", world.job, after=60) and None
    world.job.apply(task_id=123)
    assert world.schedules.get("a").created_by == "123"
