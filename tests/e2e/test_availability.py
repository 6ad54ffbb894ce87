"""Any beat may stop, die or freeze, and every occurrence still starts once."""

import signal
from collections import Counter
from datetime import datetime, timedelta, timezone

import psutil

from celery_txsched import Schedules
from celery_txsched.store import presence
from celery_txsched.store.registry import store_for

APP = """
    import os
    import signal

    from celery import signals

    from celery_txsched import current_occurrence

    @app.task
    def tick():
        occurrence = current_occurrence()
        record("tick", id=occurrence.schedule_id, due_at=occurrence.due_at, node=occurrence.node)

    @signals.before_task_publish.connect
    def stop_with_a_batch_in_hand(**_):
        if number := os.environ.pop("SIGNAL_AT_FIRST_PUBLISH", None):
            os.kill(os.getpid(), int(number))
"""


def place_batch(app, count=5):
    schedules, names = Schedules(app.client()), [f"shot{number}" for number in range(count)]
    for name in names:
        schedules.once(name, app.client().signature("tasks.tick"), after=0)
    return schedules, names


def beat_that_gets(app, number):
    return app.beat(env={"SIGNAL_AT_FIRST_PUBLISH": str(int(number))}, wait=False)


def wait_until_finished(project, schedules, names):
    project.wait_until(lambda: all(schedules.get(name).state == "finished" for name in names), "all to finish")


def ticks(project):
    return Counter(entry["id"] for entry in project.ledger.entries("tick"))


def test_ten_slots_run_once_though_one_of_three_embedded_beats_is_killed(project):
    app = project.write_app(APP)
    # The one that is killed serves another queue, so that it can't take a run down with it.
    doomed = app.worker("-B", "--queues=other", concurrency=1, wait=False)
    others = [app.worker("-B", concurrency=1, wait=False) for _ in range(2)]
    project.wait_ready()
    schedules, first = Schedules(app.client()), datetime.now(timezone.utc) + timedelta(seconds=1)
    policy = {"start_at": first, "max_runs": 10, "overlap": "allow"}
    schedules.recurring("tick", app.client().signature("tasks.tick"), every=0.4, **policy)

    project.ledger.wait_for("tick", 3)
    doomed.kill()
    project.ledger.wait_for("tick", 10)
    wait_until_finished(project, schedules, ["tick"])
    children = [psutil.Process(pid) for worker in others for pid in worker.children()]

    assert [worker.terminate() for worker in others] == [0, 0]
    assert not any("Traceback" in worker.logs() for worker in others)
    project.wait_until(lambda: not any(map(is_alive, children)), "the embedded beats to exit")
    due_times = [entry["due_at"] for entry in project.ledger.entries("tick")]
    assert len(due_times) == len(set(due_times)) == 10
    assert [run.status for run in schedules.history("tick")] == ["succeeded"] * 10


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_batch_of_a_killed_or_frozen_beat_is_taken_over_and_the_thawed_beat_carries_on(project):
    app = project.write_app(APP, txsched_claim_timeout=1)
    worker = app.worker(pool="solo", wait=False)
    schedules, names = place_batch(app)

    assert beat_that_gets(app, signal.SIGKILL).wait_for_exit() == -signal.SIGKILL
    frozen = beat_that_gets(app, signal.SIGSTOP)
    project.wait_until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED, "the beat to freeze")
    assert ticks(project) == {}
    healthy = app.beat()
    wait_until_finished(project, schedules, names)
    assert healthy.terminate() == 0

    frozen.thaw()
    worker.wait_for_log("Dropped a duplicate")
    schedules.once("after", app.client().signature("tasks.tick"), after=0)
    wait_until_finished(project, schedules, ["after"])

    assert ticks(project) == dict.fromkeys([*names, "after"], 1)


def test_sigterm_lets_a_beat_send_the_batch_in_hand_and_say_goodbye(project):
    app = project.write_app(APP, txsched_claim_timeout=600)
    app.worker(pool="solo", wait=False)
    schedules, names = place_batch(app)

    beat = beat_that_gets(app, signal.SIGTERM)

    assert beat.wait_for_exit() == 0
    assert "Traceback" not in beat.logs() and list(beat.cwd.iterdir()) == []
    assert presence.known(store_for(app.client()), presence.BeatPresence) == []
    wait_until_finished(project, schedules, names)
    assert ticks(project) == dict.fromkeys(names, 1)
