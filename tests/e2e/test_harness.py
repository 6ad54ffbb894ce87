"""The harness itself, on Celery's stock beat, so that a failure here is not the scheduler's."""

from pathlib import Path

import psutil
import pytest

ECHO = Path(__file__).with_name("apps") / "echo.py"


@pytest.fixture
def default_app(project):
    return project.write_app(ECHO)


def test_processes_can_be_frozen_killed_and_restarted(project):
    app = project.write_app(
        """
        @app.task
        def tick(word):
            record("tick", word=word)
        """,
        beat_scheduler="celery.beat:Scheduler",
        beat_schedule={"tick": {"task": "tasks.tick", "schedule": 0.2, "args": ["beat"]}},
    )
    worker, beat = app.worker(wait=False), app.beat(wait=False)
    project.wait_ready()
    first, second, *_ = project.ledger.wait_for("tick", 2, word="beat")
    assert first["task_id"] != second["task_id"]
    assert first["worker"] == "worker1@localhost"
    assert first["pid"] in worker.children()

    worker.freeze()
    app.load().tick.delay("frozen")
    beat.wait_for_log("Sending due task", beat.logs().count("Sending due task") + 3)
    assert project.ledger.entries(word="frozen") == []
    worker.thaw()
    project.ledger.wait_for(word="frozen")

    pool = worker.children()
    worker.restart()
    project.wait_until(lambda: not any(map(is_alive, pool)), "the old pool to die")
    app.client().send_task("tasks.tick", ["restarted"])
    assert project.ledger.wait_for(word="restarted")[0]["pid"] in worker.children()
    assert beat.terminate() == 0


def test_pytest_celery_drives_the_local_processes(celery_setup):
    assert celery_setup.ready()
    assert "tasks.tick" not in celery_setup.app.tasks
    celery_setup.worker.kill()
    result = celery_setup.app.tasks["tasks.echo"].delay("hello")
    celery_setup.worker.restart()
    assert result.get(timeout=40) == "hello"
    celery_setup.worker.assert_log_exists(f"tasks.echo[{result.id}] succeeded")


def test_a_process_that_dies_on_start_fails_with_its_log(project):
    app = project.write_app("raise RuntimeError('no such luck')")
    with pytest.raises(AssertionError, match=r"(?s)exited.*no such luck"):
        app.beat()


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
