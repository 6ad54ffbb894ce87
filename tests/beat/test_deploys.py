"""Declared schedules while beats of several versions come and go."""

from datetime import timedelta

import pytest
from celery.schedules import crontab

from celery_txsched import CancelPeriodic, InvalidSchedule, Next, SettingsError, periodic
from tests.support.world import START

BEAT_LIFETIME = 15


def entry(schedule=60, *args):
    return {"task": "job", "schedule": schedule, "args": args}


V1 = {"A": entry(), "kept": entry(60, "v1")}
V2 = {"B": entry(), "kept": entry(60, "v2")}


def heartbeats(*beats):
    for beat in beats * 2:
        beat.keep_house()


def picture(world):
    return {each.id: (each.state, *each.args) for each in world.schedules.find()}


def test_a_rolling_deploy_and_its_rollback(world):
    world.schedules.recurring("run-time", world.job, every=60)
    old = world.new_beat(V1)
    world.schedules.pause("A", note="by hand")
    new = world.new_beat(V2)
    heartbeats(old, new)
    during = {"A": ("paused",), "B": ("active",), "kept": ("active", "v2"), "run-time": ("active",)}
    assert picture(world) == during

    old.close()
    restarted = world.new_beat(V1)
    heartbeats(restarted, new)
    assert picture(world) == during

    restarted.close()
    heartbeats(new)
    assert picture(world) == {**during, "A": ("finished",)}

    rolled_back = world.new_beat(V1)
    assert picture(world) == during
    new.close()
    heartbeats(rolled_back)
    assert picture(world) == {**during, "B": ("finished",), "kept": ("active", "v1")}
    assert world.schedules.get("A").note == "by hand"


def test_a_killed_beats_declarations_last_until_its_heartbeat_expires(world):
    world.new_beat(V1)
    new = world.new_beat(V2)
    world.advance(BEAT_LIFETIME - 1)
    heartbeats(new)
    assert world.schedules.get("A").state == "active"
    world.advance(1)
    heartbeats(new)
    assert world.schedules.get("A").state == "finished"


def test_the_first_beat_back_from_an_outage_gives_the_others_time(world):
    old, new = world.new_beat(V1), world.new_beat(V2)
    before = picture(world)
    old._lose_contact(0)
    world.advance(10 * BEAT_LIFETIME)
    heartbeats(old)
    assert picture(world) == before
    heartbeats(new, old)
    assert picture(world) == before


def test_a_restart_changes_nothing(world):
    periodic(every=86400, initial_delay=0, args=[1])(world.job)
    world.during = lambda: Next(after=500, args=[2])
    world.work()
    world.schedules.pause("job")
    before = world.schedules.get("job"), world.schedules.history("job"), world.schedules.changes("job")
    world.beat.close()
    world.advance(100)
    world.work(world.new_beat())
    assert (world.schedules.get("job"), world.schedules.history("job"), world.schedules.changes("job")) == before
    assert world.starts() == [0] and before[0].args == [2] and before[0].declared


def test_a_cancelled_schedule_comes_back_with_a_changed_declaration_only(world):
    def cancel():
        raise CancelPeriodic

    world.during = cancel
    beat = world.new_beat({"a": entry()})
    world.run(60, lambda: world.work(beat))
    for entries, state in [
        ({"a": entry()}, "cancelled"),
        ({}, "finished"),
        ({"a": entry()}, "cancelled"),
        ({"a": entry(30)}, "active"),
    ]:
        beat.close()
        beat = world.new_beat(entries)
        assert world.schedules.get("a").state == state


@pytest.mark.parametrize(("away", "due"), [(90, 60), (86400, 86460)])
def test_a_schedule_that_is_declared_again_runs_a_missed_slot_only_after_a_brief_gap(world, away, due):
    for entries in ({"a": entry()}, {}):
        world.new_beat(entries).close()
    world.advance(away)
    world.new_beat({"a": entry()})
    assert world.schedules.get("a").next_due_at == START + timedelta(seconds=due)


def test_beats_that_differ_for_good_do_not_flap(world, caplog):
    beats = [world.new_beat({"a": entry(crontab(minute))}) for minute in (7, 31, 52)]
    for _ in range(10):
        world.advance(3)
        heartbeats(*beats)
    assert world.schedules.get("a").cadence.expression == "52 * * * *"
    assert len(world.schedules.changes("a")) == 3 and "jitter=" in caplog.text


def test_a_beat_does_not_undo_what_a_newcomer_wrote_while_it_was_reconciling(world, monkeypatch):
    old = world.new_beat(V1)
    read, newcomers = old._store.read, []

    def read_after_a_newcomer(*args, **kwargs):
        if not newcomers:
            newcomers.append(world.new_beat(V2))
        return read(*args, **kwargs)

    monkeypatch.setattr(old._store, "read", read_after_a_newcomer)
    old.keep_house()
    assert newcomers and picture(world) == {"A": ("active",), "B": ("active",), "kept": ("active", "v2")}


def test_a_declared_schedule_is_not_redefined_at_run_time_and_starts_afresh_when_deleted(world):
    beat = world.new_beat({"a": entry()})
    for place in (
        lambda: world.schedules.recurring("a", world.job, every=5),
        lambda: world.schedules.once("a", world.job, after=5),
    ):
        with pytest.raises(InvalidSchedule, match="declared in code"):
            place()
    for _ in range(2):
        world.advance(10)
        assert world.schedules.delete("a")
        beat.keep_house()
        assert world.schedules.get("a").created_at == world.now


def test_a_run_time_schedule_is_never_taken_over(world, caplog):
    before = world.schedules.once("a", world.job, after=60).schedule
    world.new_beat({"a": entry(), "b": entry()})
    assert world.schedules.get("a") == before and world.schedules.get("b").declared
    assert "placed at run time has this id" in caplog.text


def test_a_beat_refuses_to_start_beside_another_app(world):
    first = world.new_beat(V1)
    world.app.main = "another"
    with pytest.raises(SettingsError, match=r"'world'.*'another'.*txsched_namespace"):
        world.new_beat()
    assert world.schedules.get("A").state == "active"
    first.close()
    world.new_beat()


def test_apps_may_share_a_namespace_that_they_name(make_world):
    world = make_world(txsched_namespace="ours")
    first = world.new_beat({"A": entry()})
    world.app.main = "another"
    heartbeats(world.new_beat({"B": entry()}), first)
    assert picture(world) == {"A": ("active",), "B": ("active",)}


def test_a_declaration_takes_the_id_once_a_run_time_schedule_has_given_it_up(world):
    world.schedules.recurring("a", world.job, every=60)
    beat = world.new_beat({"a": entry()})
    heartbeats(beat)
    world.schedules.cancel("a")
    beat.keep_house()
    assert (world.schedules.get("a").declared, world.schedules.get("a").state) == (True, "active")
