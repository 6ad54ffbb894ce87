"""Each way that an attempt can end, as a change to its record."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from celery_txsched.rules import attempts
from celery_txsched.rules.backoff import RetryPolicy
from celery_txsched.rules.closing import Steering, concluded, succeeded
from celery_txsched.rules.record import OpenRun, Record
from celery_txsched.rules.runs import held_run, line_for, with_run
from celery_txsched.rules.sending import Sent
from celery_txsched.settings import Settings
from celery_txsched.worker.attempt import Attempt
from celery_txsched.worker.reporting import Report


def _if_held(attempt: Attempt, change: Callable[[Record, OpenRun, datetime], Record]) -> Report:
    def apply(record: Record, now: datetime) -> Record:
        run = held_run(record, attempt.holder)
        return record if run is None else change(record, run, now)

    return apply


def finished(
    attempt: Attempt,
    status: Literal["succeeded", "failed"],
    error: str | None = None,
    steering: Steering | None = None,
    started: OpenRun | None = None,
) -> Report:
    """Given the run as it ``started``, this also corrects one that was given up as lost."""

    def apply(record: Record, now: datetime) -> Record:
        run = held_run(record, attempt.holder)
        if run is None:
            return record if started is None else attempts.corrected(record, line_for(started, status, now, error))
        if status == "succeeded":
            return succeeded(record, run, steering, now)
        return concluded(record, run, status, now, error)

    return apply


def continued(attempt: Attempt, sent: Sent, error: str | None, settings: Settings) -> Report:
    def change(record: Record, run: OpenRun, now: datetime) -> Record:
        resendable = not attempt.ticket.is_altered
        return attempts.continued(
            record, run, sent, now, stale_after=settings.stale_after, resendable=resendable, error=error
        )

    return _if_held(attempt, change)


def handed_back(attempt: Attempt, wait: timedelta, settings: Settings) -> Report:
    """Undo a start that was stored but never answered. Its lease would end while the copy waits in the queue."""
    nesting, retries = attempt.step

    def change(record: Record, run: OpenRun, now: datetime) -> Record:
        if attempt.step == (0, 0):
            run = replace(run, step=None, started_at=None, worker=None)
        else:
            run = replace(run, step=(nesting, retries - 1))
        queue = run.queue or (attempt.request.get("delivery_info") or {}).get("routing_key") or ""
        sent = Sent(queue, wait, None if run.expires_at is None else run.expires_at - now)
        return continued(attempt, sent, None, settings)(with_run(record, run), now)

    return _if_held(attempt, change)


def crashed(attempt: Attempt, reason: str, settings: Settings, *, redelivers: bool) -> Report:
    retry = RetryPolicy(settings.retry_base, settings.retry_max)
    return _if_held(
        attempt,
        lambda record, run, now: attempts.crashed(record, run, now, reason, redelivers=redelivers, retry=retry),
    )


def unknown(attempt: Attempt, reason: str, settings: Settings) -> Report:
    retry = RetryPolicy(settings.retry_base, settings.retry_max)

    def apply(record: Record, now: datetime) -> Record:
        run = attempts.awaited_run(record, attempt.ticket.key, attempt.ticket.serial, attempt.step)
        return record if run is None else attempts.unknown_to_worker(record, run, reason, now, retry)

    return apply
