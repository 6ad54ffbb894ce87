"""The real ``celery`` command, beside a real beat and real workers."""

import json

import pytest

from celery_txsched.testing.server import RedisServer
from tests.support.projects import Project

TASKS = """
@app.task
def broken():
    raise ConnectionError("no route to vendor")
"""
WITHOUT_THE_GUARD = """
from celery import signals
from celery_txsched import worker

signals.worker_init.disconnect(worker._guard_worker)
"""
SCHEDULE = {"misspelt": {"task": "tasks.borken", "schedule": 0.5}, "broken": {"task": "tasks.broken", "schedule": 0.5}}


@pytest.mark.timeout(300)
def test_a_misspelt_task_a_failing_task_and_an_unguarded_worker_all_show(tmp_path, run_for, monkeypatch):
    monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
    with RedisServer() as server, Project(tmp_path, broker_url=server.url) as project:
        chatty = {"chatty.py": "print('imported')"}
        app = project.write_app(TASKS, files=chatty, imports=["chatty"], beat_schedule=SCHEDULE)
        app.worker(pool="solo", name="guarded", wait=False)
        project.write_app(WITHOUT_THE_GUARD).worker("-Q", "legacy", pool="solo", name="plain", wait=False)
        beat, client = app.beat(wait=False), app.client()
        client.conf.imports = ()
        project.wait_ready()
        project.wait_until(lambda: len(run_for(client, "list", "--failing", "--json").json) == 2, "both to fail")

        status = app.run("txsched", "status", "--strict")
        assert (status.returncode, status.stderr) == (1, "")
        assert "no route to vendor" in status.stdout and "does not know the task 'tasks.borken'" in status.stdout
        project.wait_until(lambda: run_for(client, "status", "--local").status == 0, "this host's beat")

        added = app.run("txsched", "add", "old", "tasks.broken", "--after=1d", "--queue=legacy", "--json")
        assert json.loads(added.stdout)["outcome"] == "created"

        expected = {
            "unguarded-worker": ["Worker plain@localhost shows no guard", "'legacy'"],
            "unknown-task": ["knows the task 'tasks.borken'", "sent by 'broken', 'old', is unknown to plain@localhost"],
        }

        def is_diagnosed():
            findings = run_for(client, "doctor", "--json").json["findings"]
            said = {each["code"]: "" for each in findings}
            for each in findings:
                said[each["code"]] += each["problem"]
            has_all = all(part in said.get(code, "") for code, parts in expected.items() for part in parts)
            return has_all and "guarded@" not in said["unguarded-worker"] and "unconsumed-queue" not in said

        project.wait_until(is_diagnosed, "both workers to answer the doctor")

        beat.terminate()
        project.wait_until(lambda: run_for(client, "status").status == 1, "the probe to fail")
