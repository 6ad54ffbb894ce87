"""How the guard gets into a worker, and what it leaves alone."""

import sys

import pytest
import redis

from celery_txsched import Schedules
from tests.support.fleet import Fleet
from tests.support.processes import Process

PLAIN_APP = """
    from celery import signals

    @app.task
    def tick(name):
        record("start", name=name)
        return name

    @signals.after_task_publish.connect
    def note_message(headers, body, routing_key, **_):
        record("published", id=headers["id"], headers=headers, body=body, queue=routing_key)
"""


def test_an_app_that_never_mentions_us_is_untouched_until_beat_is_given_the_scheduler(project, private_redis):
    del project.settings["beat_scheduler"]
    fleet = Fleet(project)
    app = project.write_app(PLAIN_APP, beat_schedule={"tick": {"task": "tasks.tick", "schedule": 1, "args": ["ours"]}})
    worker = app.worker(concurrency=1)

    fleet.call("tick", "plain").apply_async(task_id="plain")
    project.wait_until(lambda: fleet.result("plain")["result"] == "plain", "the plain task's result")
    with redis.Redis.from_url(private_redis.url) as server:
        assert server.keys("txsched*") == []
        assert "cmdstat_mget" not in server.info("commandstats")
    assert "ERROR" not in worker.logs()

    app.beat("-S", "txsched")
    key = fleet.started("ours")["task_id"]

    def status():
        return next(run.status for run in Schedules(app.client()).history("tick") if run.key == key)

    project.wait_until(lambda: status() == "succeeded", "the run to be recorded")
    fleet.duplicate(key, worker=worker)
    assert len(project.ledger.entries("start", task_id=key)) == 1


@pytest.mark.parametrize(
    ("imports", "starts"),
    [(["celery_txsched.worker"], 1), pytest.param([], 2, marks=pytest.mark.slow)],
    ids=["with", "without"],
)
def test_a_worker_started_from_python_is_guarded_by_the_imports_setting(project, imports, starts):
    fleet = Fleet(project, imports=imports)
    script = "from tasks import app; app.Worker(concurrency=1, loglevel='INFO', without_mingle=True).start()"
    worker = Process(
        "scripted",
        [sys.executable, "-c", script],
        cwd=project.directory,
        log_path=project.directory / "scripted.log",
        env=fleet.app.environment(),
    )
    project.cleanup.callback(worker.kill)
    project.processes.append(worker.start())
    fleet.app.beat(wait=False)
    fleet.once("job", "a")

    fleet.send_again(fleet.messages(fleet.started("a")["task_id"])[0])
    fleet.drain()

    assert len(fleet.starts("a")) == starts


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"txsched_run_leese": 5}, "Did you mean 'txsched_run_lease'"),
        pytest.param({"broker_url": "memory://"}, "txsched_url is not set", marks=pytest.mark.slow),
    ],
)
def test_wrong_settings_stop_a_worker_at_start_up(project, settings, complaint):
    worker = project.write_app(**settings).worker(pool="solo", wait=False)

    assert worker.wait_for_exit() != 0
    assert complaint in worker.logs() and "<worker ready>" not in worker.logs()
