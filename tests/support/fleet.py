"""A beat and a worker of the app `tests/e2e/apps/guarded.py`, for many tests to share."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path

import celery
import pytest
from celery.events.state import State

from celery_txsched import Schedules
from celery_txsched.testing.server import RedisServer
from tests.support.projects import Project

GUARDED = Path(__file__).parents[1] / "e2e" / "apps" / "guarded.py"
OPEN = ("queued", "running", "retrying")


class Fleet:
    def __init__(self, project, **settings):
        self.project, self.ledger = project, project.ledger
        self.app = project.write_app(GUARDED, **{"txsched_retry_base": 0.2, "task_track_started": True, **settings})
        self.client = self.app.client()
        self.schedules = Schedules(self.client)

    def start(self, *args, pool="prefork", concurrency=2):
        self.beat = self.app.beat(wait=False)
        self.worker = self.add_worker(*args, pool=pool, concurrency=concurrency)
        self.project.wait_ready()
        return self

    def add_worker(self, *args, pool="prefork", concurrency=2):
        env = {}
        if pool == "spawn" and celery.VERSION >= (5, 7):
            args += ("--pool-start-method=spawn",)
        elif pool == "spawn":
            env = {"SPAWN_WITH_BILLIARD": "1", "FORKED_BY_MULTIPROCESSING": "1"}
        pool = "prefork" if pool == "spawn" else pool
        return self.app.worker(*args, pool=pool, concurrency=concurrency, env=env, wait=False)

    def call(self, task, *args, **kwargs):
        return self.client.signature(f"tasks.{task}", args, kwargs)

    def once(self, task, name, *args, options=None, **policy):
        self.schedules.once(name, self.call(task, name, *args).set(**options or {}), after=0, **policy)

    def starts(self, name):
        return self.ledger.entries("start", name=name)

    def started(self, name, count=1):
        return self.ledger.wait_for("start", count, name=name)[count - 1]

    def open_gate(self, name):
        (self.app.directory / f"gate-{name}").touch()

    def runs(self, name, count=1, tenant=None):
        """Its runs, oldest first, once that many have closed and none is open."""

        def closed():
            runs = self.schedules.tenant(tenant).history(name)[::-1]
            return len(runs) >= count and not any(run.status in OPEN for run in runs) and runs

        return self.project.wait_until(closed, f"{count} closed run(s) of {name}")

    def statuses(self, name, count=1):
        return [run.status for run in self.runs(name, count)]

    def result(self, key):
        return self.client.backend.get_task_meta(key, cache=False)

    def messages(self, key, count=1):
        return self.ledger.wait_for("published", count, id=key)

    def send_again(self, message, queue=None, **headers):
        with self.client.producer_or_acquire() as producer:
            producer.publish(
                message["body"],
                headers=message["headers"] | headers,
                routing_key=queue or message["queue"],
                correlation_id=message["id"],
            )

    def duplicate(self, key, count=1, worker=None, queue=None):
        """Deliver each of the run's messages again, and wait until the guard has dropped them all."""
        worker, dropped = worker or self.worker, f"Dropped a duplicate or withdrawn message: {key}"
        before, messages = worker.logs().count(dropped), self.messages(key, count)
        for message in messages:
            self.send_again(message, queue)
        worker.wait_for_log(dropped, before + len(messages))

    def drain(self, queue="celery"):
        """Send a plain task after whatever is queued, and return its id once it has run."""
        name = f"last-{os.urandom(4).hex()}"
        self.call("job", name).apply_async(queue=queue, ignore_result=True)
        return self.started(name)["task_id"]


@contextmanager
def shared_fleet(directory, *worker_args, pool="prefork", concurrency=2, **settings):
    with pytest.MonkeyPatch.context() as patch, RedisServer() as server:
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            patch.delenv(name)
        with Project(directory, broker_url=server.url, result_backend=server.url[:-1] + "1") as project:
            yield Fleet(project, **settings).start(*worker_args, pool=pool, concurrency=concurrency)


class Monitor:
    """What Flower knows: every event, and Celery's `State` after them."""

    def __init__(self, fleet):
        self._fleet, self.events = fleet, []
        self._connection = fleet.client.connection_for_read()
        self._receiver = fleet.client.events.Receiver(self._connection, handlers={"*": self.events.append})
        self._thread = threading.Thread(target=self._receiver.run, daemon=True)

    def __enter__(self):
        self._thread.start()
        with self._fleet.client.events.default_dispatcher() as dispatcher:

            def is_listening():
                dispatcher.send("test-listening")
                return self.events

            self._fleet.project.wait_until(is_listening, "the monitor to listen")
        return self

    def __exit__(self, *exc_info):
        self._receiver.should_stop = True
        self._thread.join()
        self._connection.release()

    def types(self, key):
        return [event["type"] for event in self.events if event.get("uuid") == key]

    def row(self, key, after=None):
        """The task's row, if it has one, once an event of the type ``after`` has come."""
        self._fleet.project.wait_until(lambda: after is None or after in self.types(key), f"{after} of {key}")
        state = State()
        for event in list(self.events):
            state.event(dict(event))
        task = state.tasks.get(key)
        return task and task.as_dict() | {"worker": task.worker.hostname}

    def catch_up(self, queue="celery"):
        """Wait for the events of whatever is queued. Celery's threads pool now and then loses one, so ask again."""
        markers = []

        def has_heard():
            markers.append(self._fleet.drain(queue))
            return any("task-succeeded" in self.types(marker) for marker in markers)

        self._fleet.project.wait_until(has_heard, "the worker's events")
