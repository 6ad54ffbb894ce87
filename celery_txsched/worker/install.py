"""Fitting the guard into a worker. None of this talks to Redis."""

from __future__ import annotations

import atexit
from functools import cache
from typing import Any

from celery import bootsteps, current_app, signals
from celery.events.dispatcher import EventDispatcher
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from celery_txsched import celery_compat
from celery_txsched.client.launch import register_launcher
from celery_txsched.settings import is_configured
from celery_txsched.store.registry import store_for
from celery_txsched.worker import attempt, events, guard, heartbeat, reporting, supervision


class _CheckSettings(bootsteps.Step):  # type: ignore[misc]
    """A bootstep, because Celery swallows what a signal's receiver raises."""

    def __init__(self, worker: Any, **kwargs: Any) -> None:
        if is_configured(worker.app):
            celery_compat.check()
            store_for(worker.app)
        super().__init__(worker, **kwargs)


def install_in_worker(worker: Any) -> None:
    app = worker.app
    app.steps["worker"].add(_CheckSettings)
    # A child that is spawned, not forked, imports only these.
    app.conf.include = tuple({*app.conf.include, "celery_txsched.worker"})
    register_launcher(app)
    install_guard()
    _supervise()


def install_in_child() -> None:
    app = current_app._get_current_object()
    register_launcher(app)
    install_guard()
    for task in app.tasks.values():
        if task.__trace__ is None:
            task.__trace__ = celery_compat.build_tracer(task, None)


@cache
def install_guard() -> None:
    celery_compat.wrap_tracers(guard.guarded)
    signals.before_task_publish.connect(attempt.on_publish, weak=False)
    for last_chance in (signals.worker_process_shutdown, signals.worker_shutdown):
        last_chance.connect(reporting.deliver_pending, weak=False)


@cache
def _supervise() -> None:
    celery_compat.wrap_request(
        on_failure=supervision.on_failure,
        on_timeout=supervision.on_timeout,
        on_revoked=supervision.on_revoked,
        on_cancelled=supervision.on_cancelled,
    )
    celery_compat.surround(Consumer, "on_unknown_task", supervision.on_unknown)
    celery_compat.surround(EventDispatcher, "send", events.on_dispatch)
    celery_compat.surround(Request, "send_event", events.on_request_event)
    signals.task_received.connect(supervision.on_received, weak=False)
    atexit.register(reporting.deliver_pending)  # A cold shutdown sends no signal.
    signals.worker_ready.connect(heartbeat.on_ready, weak=False)
    signals.worker_shutdown.connect(heartbeat.on_shutdown, weak=False)
