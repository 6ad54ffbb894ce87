"""Redis's clock jumps."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from celery_txsched import Next
from celery_txsched.service.health import health
from tests.support.world import START, kill

DAY = timedelta(days=1)


@contextmanager
def jumped(world, by=DAY):
    world.now, world.store.clock.jumped_by = world.now + by, by
    yield
    world.now, world.store.clock.jumped_by = world.now - by, timedelta(0)


def slots(world):
    return [(ran.occurrence.due_at - START).total_seconds() for ran in world.ran]


def test_a_running_beat_sits_out_a_short_jump_and_reports_it(world, caplog):
    world.schedules.recurring("a", world.job, every=60)
    world.schedules.once("b", world.job, after=3600)
    world.run(70)
    with jumped(world):
        world.work()
    world.run(120)
    assert world.starts() == slots(world) == [60, 120, 180]
    assert "jumped ahead by 1 d" in caplog.text and "jumped back" in caplog.text
    assert any("clock jumped" in problem for problem in health(world.store).problems)
    world.run(3700)
    assert not any("clock jumped" in problem for problem in health(world.store).problems)


def test_a_clock_that_stays_ahead_is_believed(world):
    world.schedules.once("b", world.job, after=3600)
    world.work()
    with jumped(world):
        for seconds, runs in ((0, 0), (29, 0), (2, 0), (1, 1)):
            world.advance(seconds)
            world.work()
            assert len(world.ran) == runs


@pytest.mark.parametrize("cadence", [{"every": 60}, {"cron": "* * * * *"}, {"delay": 60, "initial_delay": 60}])
def test_another_beat_mends_what_one_did_in_the_jump_and_no_slot_runs_twice(world, cadence):
    world.schedules.recurring("a", world.job, **cadence)
    world.run(70)
    with jumped(world):
        world.work(world.new_beat())
    heir = world.new_beat()
    world.run(180, lambda: world.work(heir))
    assert slots(world) == ([60, 120, 130, 190, 250] if "delay" in cadence else [60, 120, 180, 240])


def test_a_jump_of_several_slots_is_mended(world):
    world.schedules.recurring("a", world.job, every=60)
    world.run(119)
    with jumped(world):
        beat = world.new_beat()
        world.run(2, lambda: world.work(beat))
    world.run(120)
    assert slots(world) == [60, 120, 86_520, 180, 240]


@pytest.mark.parametrize("hook", ["after_claim", "before_publish"])
def test_the_claim_of_a_beat_that_died_in_the_jump_ends(world, hook):
    world.schedules.once("a", world.job, after=60)
    with jumped(world):
        doomed = world.new_beat()
        setattr(doomed, hook, kill)
        doomed.one_pass()
    assert not health(world.store).beats
    world.run(60)
    assert len(world.ran) == 1


def test_a_lease_and_a_backoff_from_the_jump_end(world):
    world.schedules.once("lease", world.job, after=0)
    with jumped(world):
        beat = world.new_beat()
        beat.fire_all()
        world.begin(world.take()[0]).die()
        world.schedules.once("backoff", world.job, at=START)
        beat.refusal = "no"
        beat.fire_all()
    world.run(130)
    assert (world.statuses("lease"), world.statuses("backoff")) == (["lost"], ["succeeded"])


def test_a_schedule_that_was_placed_in_the_jump_starts(world):
    world.work()
    with jumped(world):
        world.schedules.recurring("a", world.job, every=60)
    world.run(120)
    assert world.starts() == [60, 120]


def test_a_clock_that_falls_behind_repeats_no_slot(world, caplog):
    world.schedules.recurring("a", world.job, every=60)
    world.run(600)
    with jumped(world, -timedelta(seconds=270)):
        world.work()
    world.run(60)
    assert slots(world) == list(range(60, 661, 60)) and "jumped back" in caplog.text


def test_times_that_the_user_chose_stand_through_a_jump_and_a_resume(world):
    schedules, far = world.schedules, START + DAY + timedelta(seconds=60)
    schedules.recurring("next", world.job, every=60, initial_delay=0)
    world.during = lambda: Next(at=far)
    schedules.recurring("start", world.job, every=60, start_at=far)
    schedules.recurring("delay", world.job, every=60, initial_delay=far - START)
    world.work()
    with jumped(world):
        world.work()
    world.run(20)
    assert [schedules.resume(name).next_due_at for name in ("next", "start", "delay")] == [far] * 3


def test_resume_mends_a_due_time_without_a_beat(world):
    world.schedules.recurring("a", world.job, every=60)
    world.run(70)
    with jumped(world):
        world.work(world.new_beat())
    assert world.schedules.resume("a").next_due_at == START + timedelta(seconds=180)


def test_an_edit_while_the_clock_is_behind_repeats_no_slot(world):
    world.schedules.recurring("a", world.job.s(), every=10, start_at=START)
    world.run(25)
    with jumped(world, -DAY):
        world.schedules.recurring("a", world.job.s(), every=20, start_at=START)

    world.run(60)

    assert slots(world) == [0, 10, 20, 40, 60, 80]


def test_a_resume_while_the_clock_is_behind_repeats_no_slot(world):
    world.schedules.recurring("a", world.job.s(), every=10, start_at=START)
    world.run(25)
    world.schedules.pause("a")
    with jumped(world, -DAY):
        world.schedules.resume("a")

    world.run(20)

    assert slots(world) == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_message_that_was_sent_while_the_clock_was_behind_and_lost_is_sent_again(make_world, partitions):
    world = make_world(txsched_partitions=partitions)
    world.announce_worker()
    world.schedules.recurring("b", world.job.s(), cron="@yearly")
    with jumped(world, -DAY):
        world.schedules.recurring("a", world.job.s(), cron="@yearly")
        world.schedules.trigger("a")
        world.new_beat().fire_all()
        assert len(world.take()) == 1

    world.run(700)

    assert world.statuses("a") == ["succeeded"]


def test_a_clock_that_falls_behind_as_a_leap_is_mended_does_not_make_the_true_time_false(world):
    world.schedules.recurring("a", world.job, every=60)
    world.run(70)
    with jumped(world):
        world.work()
    world.work()
    world.advance(20)
    with jumped(world, -DAY):
        world.work()
    for _ in range(2):
        world.run(120)
        with jumped(world, -DAY):
            world.work()
    world.run(60)
    assert slots(world) == [60, 120, 180, 240, 300, 360]
    assert world.schedules.get("a").created_at == START


@pytest.mark.parametrize("edit", ["the calendar", "skip"])
@pytest.mark.parametrize("beat_dies", [False, True])
def test_an_edit_while_the_clock_is_behind_brings_back_no_slot_that_has_run(world, beat_dies, edit):
    """The schedule is moved on with the clock behind: by beat's commit, or else as the run ends."""

    def step_back():
        world.now, world.store.clock.jumped_by = world.now - DAY, -DAY
        if beat_dies:
            kill()

    world.schedules.set_calendar("closed", dates=["2040-01-01"])
    world.schedules.recurring("a", world.job, every=10, skip="closed")
    world.run(10)
    world.advance(10)
    world.beat.after_publish = step_back
    world.beat.one_pass()
    world.deliver(*world.take())
    if edit == "skip":
        world.schedules.edit("a", skip=None)
    else:
        world.schedules.set_calendar("closed", dates=["2040-01-02"])
        world.beat.walk()
    world.now, world.store.clock.jumped_by = world.now + DAY, timedelta(0)
    world.run(10)
    assert slots(world) == [10, 20, 30]


def test_the_first_change_of_a_leap_is_mended_though_it_read_the_time_before_any_script_noted_it(world, monkeypatch):
    world.schedules.recurring("a", world.job, every=30 * DAY)
    world.work()
    write = world.store.write

    def write_a_moment_later(*arguments, **how):
        world.advance(0.002)
        return write(*arguments, **how)

    with jumped(world), monkeypatch.context() as patches:
        patches.setattr(world.store, "write", write_a_moment_later)
        world.schedules.trigger("a")
    world.work()
    assert world.statuses("a") == ["succeeded"]
