"""Stand-ins for the broker, the result backend, the time and the workers of every Celery app in this process."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime
from functools import cache
from itertools import count
from typing import Any
from unittest.mock import patch

from celery import Celery, Task
from celery.app.amqp import AMQP
from celery.app.utils import Settings
from kombu import Connection, Message
from kombu.pools import ProducerPool
from kombu.serialization import prepare_accept_content

from celery_txsched.celery_compat import aware_time, execute, memory_backend, request_in, transport_to
from celery_txsched.store.registry import store_for
from celery_txsched.worker import reports
from celery_txsched.worker.current_attempt import attempt_of
from celery_txsched.worker.install import install_guard

logger = logging.getLogger("celery_txsched")

_POOL_SIZE = 100
_HOSTNAME = "worker@txsched"


class _Results(dict[bytes, Any]):
    def incr(self, key: bytes, by: int) -> int:
        """A chord counts its finished tasks so."""
        self[key] = total = int(self[key]) + by
        return total


@contextmanager
def isolated(now: Callable[[], datetime], receive: Callable[[Message], None]) -> Iterator[None]:
    """Whatever is published, to whichever queue, goes to ``receive``.

    Classes are patched, not settings: an app may be made later, or have connected already, and the
    environment's ``CELERY_BROKER_URL`` outranks any setting.
    """
    transport = transport_to(receive)
    connections = Connection(transport=transport).Pool(_POOL_SIZE)
    producers = ProducerPool(connections, limit=_POOL_SIZE)
    results = _Results()

    def connect(app: Celery, *args: Any, **kwargs: Any) -> Connection:
        return Connection(transport=transport)

    @cache
    def backend_of(app: Celery) -> Any:
        return memory_backend(app, results)

    replacements = [
        (Celery, "connection", connect),
        (Celery, "broker_connection", connect),
        (Celery, "connection_for_read", connect),
        (Celery, "connection_for_write", connect),
        (Celery, "pool", property(lambda _: connections)),
        (AMQP, "producer_pool", property(lambda _: producers)),
        (Celery, "backend", property(backend_of)),
        (Task, "backend", property(lambda task: task.app.backend, Task.backend.fset)),
        (Celery, "now", lambda app: now().astimezone(app.timezone)),
    ]
    with ExitStack() as patches:
        for owner, name, replacement in replacements:
            patches.enter_context(patch.object(owner, name, replacement))
        yield


def never_eager() -> AbstractContextManager[Any]:
    """``task_always_eager`` would run a task inside beat, past the guard, and its retries without a wait."""
    return patch.object(Settings, "task_always_eager", False, create=True)


class Worker:
    """It works in the test's own thread, serves every queue, and keeps a message until its ETA."""

    def __init__(self, now: Callable[[], datetime]) -> None:
        install_guard()
        self._now = now
        self._waiting: list[tuple[datetime, int, Message]] = []
        self._arrivals = count()
        self.last_task: str | None = None
        self.last_received = Message()

    def receive(self, message: Message) -> None:
        # Events and remote control are published too, and are not tasks.
        if "task" in message.headers:
            self.last_received = message
            start_at = max(_time_in(message, "eta") or self._now(), self._now())
            heapq.heappush(self._waiting, (start_at, next(self._arrivals), message))

    @property
    def next_start(self) -> datetime | None:
        return self._waiting[0][0] if self._waiting else None

    def work(self, apps: list[Celery]) -> None:
        """Run what is ready now, each task in the first app that knows it. What they send waits for the next call."""
        last_arrival = next(self._arrivals)
        while self._waiting and self._waiting[0][:2] <= (self._now(), last_arrival):
            message = heapq.heappop(self._waiting)[2]
            name = self.last_task = message.headers["task"]
            if (app := next((app for app in apps if name in app.tasks), None)) is not None:
                self._run(app, message)
            else:
                _refuse(apps[0], message, f"No task is registered as {name!r}. Import its module in the test.")

    def _run(self, app: Celery, message: Message) -> None:
        headers, expires_at = message.headers, _time_in(message, "expires")
        if expires_at is not None and expires_at <= self._now():
            app.backend.mark_as_revoked(headers["id"], "expired")
            return
        message.accept = message.accept or prepare_accept_content(app.conf.accept_content)
        execute(app, {**request_in(message), "hostname": _HOSTNAME})


def _refuse(app: Celery, message: Message, reason: str) -> None:
    logger.error("%s", reason)
    if (attempt := attempt_of(message.headers)) is not None:
        store = store_for(app)
        reports.send(store, attempt.ticket, reports.unknown(attempt, reason, store.settings))


def _time_in(message: Message, header: str) -> datetime | None:
    text = message.headers.get(header)
    return aware_time(text) if text else None
