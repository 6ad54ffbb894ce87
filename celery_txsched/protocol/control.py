"""Cancel, pause, resume and dismiss. Each sees the open runs in the same step as the schedule."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from celery_txsched.cadences.times import MILLISECOND
from celery_txsched.errors import CadenceError, InvalidSchedule
from celery_txsched.protocol.due_times import admitted, jitter_offset, within_bounds
from celery_txsched.protocol.ext import PAUSED_UNTIL, paused_until
from celery_txsched.protocol.record import Act, Record
from celery_txsched.protocol.runs import marked_run, with_edit, without_run
from celery_txsched.protocol.skipping import refuse_while_stopped
from celery_txsched.rules.schedule import after_admitted, cancelled, paused, resumed, settled

# The words of the log of changes.
Action = Literal[
    "created",
    "edited",
    "reverted",
    "renamed",
    "paused",
    "resumed",
    "cancelled",
    "moved",
    "skipped",
    "triggered",
    "retried",
    "backfilled",
    "dismissed",
]


def is_spent(record: Record) -> bool:
    """Whether a one-shot's run has started, been missed or expired."""
    run = marked_run(record)
    return record.state == "finished" or (run is not None and run.has_started)


def _admitted_if_started(record: Record) -> Record:
    run = marked_run(record)
    return admitted(record) if run is not None and run.has_started else record


def halted(record: Record, now: datetime) -> Record:
    """Pause, and withdraw the runs that have not started."""
    record = paused(_admitted_if_started(replace(PAUSED_UNTIL.put(record, None), abandoned=())))
    for run in record.runs:
        if not run.has_started:
            record = without_run(record, run, "withdrawn", now)
            if record.cadence is not None and run.mark is None and run.role != "extra" and not settled(record):
                # It was counted as it was sent, and must not use up one of max_runs.
                record = replace(record, run_count=max(record.run_count - 1, 0))
    return record


def recalled(record: Record, now: datetime) -> Record:
    """Withdraw whatever is not running, and allow what is running no further attempt."""
    record = _admitted_if_started(replace(record, abandoned=()) if record.abandoned else record)
    for run in record.runs:
        if run.phase != "running":
            record = without_run(record, run, "withdrawn", now, run.error if run.has_started else None)
    if all(run.final for run in record.runs):
        return record
    return replace(record, runs=tuple(replace(run, final=True) for run in record.runs))


def cancel(record: Record, act: Act, note: str | None = None) -> tuple[Record, bool]:
    """The record after a cancel, and whether that stopped something."""
    had_waiting_run = any(not run.has_started for run in record.runs)
    is_too_late = record.cadence is None and is_spent(record)
    record = recalled(record, act.now)
    if is_too_late and not settled(record) and marked_run(record) is None:
        record = after_admitted(record, act.now)
    if had_waiting_run and record.cadence is not None and record.state == "finished" and not record.is_retired:
        record = replace(record, state="active")  # Its last run is still to come.
    if is_too_late or settled(record):
        return (with_edit(record, "cancelled", act, note) if had_waiting_run else record), had_waiting_run
    return with_edit(replace(cancelled(PAUSED_UNTIL.put(record, None)), note=None), "cancelled", act, note), True


def check_until(until: datetime | None, now: datetime) -> None:
    """The end of a pause or of a hold."""
    if until is not None and until <= now:
        raise InvalidSchedule(f"until ({until}) has passed. Give a later time, or leave it out.")


def pause(record: Record, act: Act, note: str | None, until: datetime | None = None) -> Record:
    """Pausing again withdraws what was triggered meanwhile, replaces the end, and keeps the note unless it has one."""
    check_until(until, act.now)
    if record.state == "paused" and note is None:
        note = record.note
    is_news = (record.state, record.note, paused_until(record)) != ("paused", note, until)
    record = halted(record, act.now)
    record = record if settled(record) else PAUSED_UNTIL.put(record, until)
    return with_edit(replace(record, note=note), "paused", act, note) if is_news else record


def with_pause_ended(record: Record, now: datetime, by: str) -> Record:
    """Resume it as of its pause's end, however late a beat comes. A slot at that very time runs."""
    if (until := paused_until(record)) is None or now < until:
        return record
    try:
        return resume(record, Act(until, by, ""), "Its pause had come to its end.", since=until - MILLISECOND)
    except CadenceError as error:
        return replace(PAUSED_UNTIL.put(record, None), last_error=error.message, attempt=1)


def dismiss(record: Record, act: Act, note: str | None) -> Record:
    """Forget that it has failed. Why it is paused stays, and a run that was refused is still sent again."""
    runs = tuple(replace(run, error=None) if run.is_refused or not run.has_started else run for run in record.runs)
    if not (record.failure_count or record.attempt or runs != record.runs):
        return record
    last_error = record.last_error if record.state == "paused" else None
    return with_edit(
        replace(record, runs=runs, failure_count=0, attempt=0, last_error=last_error), "dismissed", act, note
    )


def resume(record: Record, act: Act, note: str | None = None, *, since: datetime | None = None) -> Record:
    """Resume; for an active schedule, retry now whatever was refused. May raise `CadenceError`."""
    if record.state == "active" and not record.last_error and not any(r.is_refused for r in record.runs):
        return record
    if record.state == "paused":
        record = admitted(PAUSED_UNTIL.put(record, None))
        refuse_while_stopped(record, act.now)
    elif record.cadence and record.cadence.must_be_asked and record.attempt and not record.runs:
        record = replace(record, next_due_at=act.now)
    record = skipping_missed(record, since or act.now)
    runs = tuple(replace(run, look_at=act.now, error=None) if run.is_refused else run for run in record.runs)
    return with_edit(replace(record, runs=runs, note=None), "resumed", act, note)


def skipping_missed(record: Record, now: datetime) -> Record:
    """`resumed`, with jitter, bounds and custom schedules taken into account."""
    if record.state == "paused" and record.cadence is not None and record.next_due_at <= now:
        record = replace(record, cadence=record.cadence.having_run(None))
    return within_bounds(resumed(record, now - jitter_offset(record)))
