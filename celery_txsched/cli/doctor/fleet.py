"""Asking Celery's workers, guarded or not, for their queues and tasks."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from celery import Celery

from celery_txsched.client.reasons import reason_for

_LONGEST_WAIT = 3600.0
_CONNECT_TIMEOUT = 2.0
# Closing a Redis connection waits for its last poll to end.
_POLL = 0.1


@dataclass(frozen=True)
class Fleet:
    """By the workers' names. A worker that did not answer in time is missing."""

    queues: dict[str, set[str]] = field(default_factory=dict)
    tasks: dict[str, set[str]] = field(default_factory=dict)
    # Why they could not be asked.
    failure: str | None = None


def ask_workers(app: Celery, timeout: timedelta) -> Fleet:
    seconds = min(timeout.total_seconds(), _LONGEST_WAIT)
    try:
        with _connection(app, seconds) as connection:
            if "fanout" not in connection.transport.implements.exchange_type:
                return Fleet(failure="this broker has no remote control.")
            connection.ensure_connection(max_retries=0)
            inspect = app.control.inspect(timeout=seconds, connection=connection)
            queues = _answers(inspect.active_queues())
            tasks = _answers(inspect.registered()) if queues else {}
    except Exception as error:  # Each transport has errors of its own.
        return Fleet(failure=reason_for(error))
    return Fleet(
        {worker: {each.get("alias") or each["name"] for each in found} for worker, found in queues.items()},
        # A name may be followed by options, as in "poll [rate_limit=1/s]".
        {worker: {name.partition(" [")[0] for name in found} for worker, found in tasks.items()},
    )


def _connection(app: Celery, seconds: float) -> Any:
    """One that gives up on a broker that is down or frozen."""
    patience = seconds + _CONNECT_TIMEOUT
    options = {
        "redis": {"socket_timeout": patience, "socket_connect_timeout": _CONNECT_TIMEOUT, "polling_interval": _POLL},
        "amqp": {"read_timeout": patience, "write_timeout": patience},
    }.get(app.connection_for_write().transport.driver_type, {})
    return app.connection_for_write(connect_timeout=_CONNECT_TIMEOUT, transport_options={**options, "max_retries": 0})


def _answers(replies: dict[str, Any] | None) -> dict[str, list[Any]]:
    return {worker: reply for worker, reply in (replies or {}).items() if isinstance(reply, list)}
