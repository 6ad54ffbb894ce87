from datetime import timedelta

import pytest
from celery import Celery
from celery.beat import ScheduleEntry
from celery.schedules import crontab

from celery_txsched import InvalidSchedule, SettingsError, TxScheduler
from celery_txsched.beat.scheduler import code_of


def run_declared(world, seconds):
    beat = world.new_beat(TxScheduler(world.app).schedule)
    world.run(seconds, lambda: world.work(beat))


def test_add_periodic_task_names_an_entry_after_its_call_however_long(world):
    name = world.app.add_periodic_task(60, world.job.s(*["x" * 100] * 8), expires=10)
    world.app.add_periodic_task(crontab(2), world.job.s(1), kwargs={"b": 2}, name="ü " * 5000)
    run_declared(world, 120)
    assert len(name) > 512
    assert world.statuses(name) == ["succeeded"] * 2
    assert world.statuses("ü " * 5000) == ["succeeded"]


def test_a_ready_made_entry_takes_the_name_of_its_key(make_world):
    entries = {name: ScheduleEntry(task="job", schedule=60) for name in "ab"}
    world = make_world(beat_schedule=entries, result_expires=None)
    assert list(code_of(world.app).declarations) == ["a", "b"]


def test_arguments_past_the_payload_limit_stay_in_the_code(make_world):
    world = make_world(
        txsched_max_payload=2000, beat_schedule={"a": {"task": "job", "schedule": 60, "args": ["x" * 5000]}}
    )
    run_declared(world, 60)
    assert [list(ran.args) for ran in world.ran] == [["x" * 5000]]


@pytest.mark.parametrize("expires_by_itself", [False, True])
def test_backend_cleanup_is_declared_where_stock_beat_has_it(make_world, shared_redis, tmp_path, expires_by_itself):
    world = make_world(result_backend=shared_redis.url if expires_by_itself else f"file://{tmp_path}")
    world.run(timedelta(hours=16), world.new_beat(TxScheduler(world.app).schedule).fire_all)
    sent = [(message.headers["task"], message.properties["expiration"]) for message in world.take()]
    assert sent == ([] if expires_by_itself else [("celery.backend_cleanup", "43200000")])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"schedule": "0 9 * * *"}, "@periodic"),
        ({"schedule": None}, "'schedule' is None"),
        ({"schedule": float("nan")}, "nan"),
        ({"schedule": 1e30}, "no length of time"),
        ({"schedule": timedelta.max}, "schedule"),
        ({"task": None}, "task's name"),
        ({"args": 5}, "(1,)"),
        ({"kwargs": [1]}, "dicts"),
        ({"options": {"headers": "a"}}, "'headers'"),
        ({"last_run_at": "yesterday"}, "datetime"),
        ({"queue": "mail"}, "'queue'"),
    ],
    ids=str,
)
def test_a_bad_entry_is_refused_at_start_up_by_name(world, change, words):
    world.app.conf.beat_schedule = {"nightly": {"task": "job", "schedule": 60, **change}}
    with pytest.raises(InvalidSchedule, match="nightly") as error:
        TxScheduler(world.app)
    assert words in str(error.value)


def test_task_protocol_1_is_refused_at_start_up(shared_redis):
    with Celery(broker=shared_redis.url, set_as_current=False) as app:
        app.conf.task_protocol = 1
        with pytest.raises(SettingsError, match="task_protocol is 1"):
            TxScheduler(app, lazy=True)
