"""Seeing what a task's body returns before Celery stores it: no result backend can take a `Next`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from celery import Task

from celery_txsched.celery_compat import Tracer, build_tracer
from celery_txsched.client.steering import CancelPeriodic, Next

_OUR_TRACER = "_txsched_tracer"


@dataclass
class Wish:
    """What the body asked of its schedule, if anything."""

    takes_bare_times: bool
    value: Next | timedelta | datetime | CancelPeriodic | None = None
    is_body_entered: bool = False


_wish: ContextVar[Wish | None] = ContextVar("txsched_wish", default=None)


@contextmanager
def listening(wish: Wish) -> Iterator[None]:
    token = _wish.set(wish)
    try:
        yield
    finally:
        _wish.reset(token)


def steerable_tracer(task: Task, hostname: str) -> Tracer:
    """A tracer has its task's body built in, so our messages get a tracer of their own."""
    tracer: Tracer | None = vars(task).get(_OUR_TRACER)
    if tracer is None:
        task.run = _steerable(task.run)
        tracer = vars(task)[_OUR_TRACER] = build_tracer(task, hostname)
    return tracer


def _steerable(body: Any) -> Any:
    @wraps(body)
    def run(*args: Any, **kwargs: Any) -> Any:
        wish = _wish.get()
        # Only the outermost call is the run; a task may call others, or itself, directly.
        if wish is None or wish.is_body_entered:
            return body(*args, **kwargs)
        wish.is_body_entered = True
        try:
            result = body(*args, **kwargs)
        except CancelPeriodic as cancel:
            wish.value = cancel
            return None
        finally:
            wish.is_body_entered = False
        if isinstance(result, Next) or (wish.takes_bare_times and isinstance(result, timedelta | datetime)):
            wish.value = result
            return None
        return result

    return run
