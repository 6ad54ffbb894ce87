"""What only a worker's main process sees: unknown tasks, revocation, expiry, time limits and dead children."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Any

from billiard.exceptions import Terminated, WorkerLostError
from celery import Celery

from celery_txsched import celery_compat
from celery_txsched.client.reasons import reason_for
from celery_txsched.errors import TxSchedError
from celery_txsched.rules.attempts import awaited_run
from celery_txsched.rules.closing import concluded
from celery_txsched.rules.record import ClosedStatus, Record
from celery_txsched.settings import Settings
from celery_txsched.store import queries
from celery_txsched.store.registry import store_for
from celery_txsched.store.update import update
from celery_txsched.worker import heartbeat, outcomes
from celery_txsched.worker.attempt import Attempt, acting_for, attempt_of, note_receipt
from celery_txsched.worker.reporting import Report, report

logger = logging.getLogger("celery_txsched")

Method = Callable[..., Any]


def on_received(sender: Any, request: Any, **_: Any) -> None:
    if attempt_of(request.request_dict) is not None:
        note_receipt(request.request_dict, sender.hostname)
        heartbeat.start(sender)


def on_unknown(sender: Any, message: Any, name: str, **_: Any) -> None:
    attempt = attempt_of(message.headers or {})
    if attempt is not None:
        reason = f"The worker {sender.hostname} does not know the task {name!r}."
        logger.error("Run %s of schedule %r is refused: %s", attempt.ticket.key, attempt.ticket.schedule_id, reason)
        _report(sender.app, attempt, lambda settings: outcomes.unknown(attempt, reason, settings))


def on_failure(method: Method, request: Any, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
    attempt = attempt_of(request.request_dict)
    error = getattr(exc_info.exception, "exc", exc_info.exception)
    # With return_ok the tracer came back, and the guard has reported. Termination has its own hooks.
    if attempt is None or kwargs.get("return_ok") or isinstance(error, Terminated):
        return method(request, exc_info, *args, **kwargs)
    try:
        with acting_for(attempt, attempt.ticket.tenant):
            return method(request, exc_info, *args, **kwargs)
    finally:
        _report(request.app, attempt, lambda settings: _failure(request.task, attempt, error, settings))


def _failure(task: Any, attempt: Attempt, error: BaseException, settings: Settings) -> Report:
    if attempt.continuation is not None:  # Celery's retry_on_worker_lost
        return outcomes.continued(attempt, attempt.continuation, reason_for(error), settings)
    if isinstance(error, WorkerLostError):
        redelivers = bool(task.acks_late and task.reject_on_worker_lost)
        return outcomes.crashed(attempt, reason_for(error), settings, redelivers=redelivers)
    return outcomes.finished(attempt, "failed", reason_for(error))


def on_timeout(method: Method, request: Any, soft: bool, timeout: float) -> Any:
    try:
        return method(request, soft, timeout)
    finally:
        if not soft and (attempt := attempt_of(request.request_dict)) is not None:
            reason = f"TimeLimitExceeded: it ran for more than {timeout} s."
            _report(request.app, attempt, lambda _: outcomes.finished(attempt, "failed", reason))


def on_cancelled(method: Method, request: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return method(request, *args, **kwargs)
    finally:
        if (attempt := attempt_of(request.request_dict)) is not None:
            reason, redelivers = (
                "Its worker stopped it, to shut down or reconnect.",
                bool(request.task.acks_late),
            )
            _report(request.app, attempt, lambda s: outcomes.crashed(attempt, reason, s, redelivers=redelivers))


def on_revoked(method: Method, request: Any, reason: str, terminated: bool, signum: Any, expired: bool) -> Any:
    attempt = attempt_of(request.request_dict)
    if attempt is not None and terminated:
        _report(
            request.app,
            attempt,
            lambda _: outcomes.finished(attempt, "failed", "It was revoked and terminated."),
        )
    elif attempt is not None and not _close_unstarted(request.app, attempt, expired):
        # Celery would write REVOKED over the result of the original.
        return celery_compat.discard_quietly(request)
    return method(request, reason, terminated, signum, expired)


def _close_unstarted(app: Celery, attempt: Attempt, expired: bool) -> bool:
    """Close the run that waits for this revoked or expired message. False if the message is a duplicate."""
    ticket = attempt.ticket
    status: ClosedStatus = "expired" if expired else "withdrawn"

    def rule(record: Record | None, now: datetime) -> tuple[Record | None, bool | Record]:
        run = awaited_run(record, ticket.key, ticket.serial, attempt.step)
        if record is None or run is None:
            return record, record or False
        return concluded(record, run, status, now, "Its message expired." if expired else "It was revoked."), True

    try:
        store = store_for(app)
        found = update(store, ticket.tenant, ticket.schedule_id, rule)
        if isinstance(found, bool):
            return found
        # A beat may have seen it expire first.
        return any((run.key, run.status) == (ticket.key, "expired") for run in queries.closed_runs(store, found))
    except TxSchedError as error:
        logger.error("Run %s is %s, which can't be recorded now: %s", ticket.key, status, error)
        return False


def _report(app: Celery, attempt: Attempt, outcome: Callable[[Settings], Report]) -> None:
    try:
        store = store_for(app)
        report(store, attempt.ticket, outcome(store.settings))
    except Exception:  # The worker's own loop must go on.
        logger.exception("The end of run %s can't be recorded.", attempt.ticket.key)
