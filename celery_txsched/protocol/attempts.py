"""A run in a worker: its start, its lease, and each way that an attempt can end."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime, timedelta
from hashlib import blake2b

from msgspec import Struct, msgpack
from msgspec.structs import replace

from celery_txsched.protocol.delivery import Sent, refused, waiting, with_priority_noted
from celery_txsched.protocol.due_times import admitted, jitter_offset
from celery_txsched.protocol.outcomes import Steering, concluded, steered
from celery_txsched.protocol.permits import in_line, lacks_permit
from celery_txsched.protocol.record import ClosedRun, Journal, OpenRun, Record
from celery_txsched.protocol.runs import FAILURES, brief, find_run, line_for, run_started_by, with_run, without_run
from celery_txsched.protocol.states import State, after
from celery_txsched.rules.backoff import RetryPolicy, backoff_delay
from celery_txsched.rules.schedule import after_admitted, occurrence_key

MOST_RERUNS = 5
_MOST_ABANDONED = 16


class Start(Struct, frozen=True, array_like=True):
    """A delivery's request to start a run. It is appended to the record, and `started` judges it."""

    key: str
    serial: int
    step: tuple[int, int]
    holder: str
    worker: str
    lease: timedelta
    acks_late: bool = False
    # Deliveries that asked, heard no answer, and sent the message back unrun.
    predecessors: tuple[str, ...] = ()


def awaited_run(record: Record | None, key: str, serial: int, step: tuple[int, int]) -> OpenRun | None:
    """The run that is waiting for this message. There is none for a duplicate."""
    run = None if record is None else find_run(record, key, serial)
    # A retry may arrive while the attempt that sent it is still running.
    if record is None or run is None or run.final or (run.step is not None and step <= run.step):
        return None
    return None if lacks_permit(record, run) else run


def started(record: Record, start: Start, now: datetime) -> Record:
    """Hand the run to this delivery, or change nothing. Every reader must come to the same answer."""
    run = awaited_run(record, start.key, start.serial, start.step)
    for predecessor in start.predecessors:
        run = run or run_started_by(record, predecessor)
    if run is None or run.final or (run.start_by is not None and now > run.start_by):
        return record
    return with_run(record, _running(run, start, now))


def _running(run: OpenRun, start: Start, now: datetime, state: State | None = None) -> OpenRun:
    return replace(
        run,
        phase=after(state or run.phase, "starts"),
        look_at=now + start.lease,
        step=start.step,
        holder=start.holder,
        worker=start.worker,
        started_at=run.started_at or now,
        acks_late=start.acks_late,
        start_by=None,
        error=None,
    )


def given_up(record: Record, run: OpenRun, now: datetime, reason: str) -> Record:
    """Close a run as lost. That is a guess, so for a while it can still be `reclaimed`."""
    if not run.final:
        # No edit reaches a run that is kept here, so in place of an error it notes which definition it ran for.
        kept = replace(run, call=None, resendable=False, look_at=now, error=_definition_of(record))
        if record.cadence is None and record.state == "paused" and run.role == "scheduled":
            kept = replace(kept, role="superseded")  # The loss finishes it, and a late wish would undo the pause.
        record = replace(record, abandoned=(*record.abandoned, kept)[-_MOST_ABANDONED:])
    return concluded(record, run, "lost", now, reason)


def _definition_of(record: Record) -> str:
    parts = record.created_at, record.digest, record.policy, record.cadence and record.cadence.identity()
    return blake2b(msgpack.encode(parts), digest_size=6).hexdigest()


def _was_only_late(run: OpenRun, start: Start) -> bool:
    if (run.key, run.serial) != (start.key, start.serial) or run.step is None:
        return False
    return start.step > run.step or (run.phase == "running" and run.holder in (start.holder, *start.predecessors))


def reclaimed(record: Record, start: Start, now: datetime) -> Record:
    """Start a run that was given up as lost: for its retry, or for a holder that knows that it never began.

    Under a limit its permit has gone to another, so it goes back in line, and beat sends it again.
    """
    run = next((run for run in record.abandoned if _was_only_late(run, start)), None)
    if run is None:
        return record
    record = replace(record, abandoned=tuple(other for other in record.abandoned if other is not run))
    is_edited = run.error != _definition_of(record) or record.cadence is None
    has_begun = not run.step == (0, 0) == start.step
    run = run if has_begun else replace(run, started_at=None)
    if record.policy.limit is None:
        run = _running(run, start, now, "lost")
    else:
        step = (start.step[0], start.step[1] - 1) if has_begun else None
        run = replace(in_line(run, "lost"), step=step, holder="", resendable=True, sent_at=run.sent_at or now)
    if record.cadence is None and run.mark is not None:
        record = replace(record, state="active", run_count=record.run_count - 1)
    else:
        # The schedule has moved on.
        run = replace(run, mark=None, role="superseded" if is_edited and run.role != "extra" else run.role)
    return replace(record, runs=(*record.runs, run))


def renewed(record: Record, holders: Collection[str], until: datetime) -> Record:
    """Extend the leases of these deliveries."""
    for run in record.runs:
        if run.phase == "running" and run.holder in holders:
            record = with_run(record, replace(run, look_at=until))
    return record


def continued(
    record: Record,
    run: OpenRun,
    sent: Sent,
    now: datetime,
    *,
    stale_after: timedelta,
    resendable: bool,
    error: str | None,
) -> Record:
    """The attempt ended by sending a retry or a replacement. Until that starts, there is no lease."""
    if run.final:
        return concluded(record, run, "withdrawn", now, error)
    # The new message has its own expiry.
    run = waiting(replace(run, expires_at=None), sent, now, stale_after)
    run = replace(run, resendable=resendable, resends=0, error=brief(error))
    record = with_priority_noted(with_run(record, run), sent, now)
    return record if run.mark is None else admitted(record)


def crashed(
    record: Record, run: OpenRun, now: datetime, reason: str, *, redelivers: bool, retry: RetryPolicy
) -> Record:
    """Its worker died. ``redelivers`` says whether Celery alone would have run it again."""
    on_crash = record.policy.on_crash or ("rerun" if redelivers else "abandon")
    if on_crash == "abandon" or run.final or run.crashes >= MOST_RERUNS:
        return given_up(record, run, now, reason)
    if run.mark is not None and record.cadence is not None:
        record, run = admitted(record), replace(run, mark=None)
    rerun = replace(
        run,
        serial=record.serial + 1,
        phase=after("new", "is opened again after a crash"),
        look_at=now + backoff_delay(run.crashes + 1, retry),
        crashes=run.crashes + 1,
        step=None,
        holder="",
        worker=None,
        started_at=None,
        resendable=True,
    )
    record = replace(record, serial=rerun.serial, runs=(*record.runs, rerun))
    return without_run(record, run, "lost", now, reason)


def unknown_to_worker(record: Record, run: OpenRun, reason: str, now: datetime, retry: RetryPolicy) -> Record:
    """A recurring run fails. A one-shot is refused, as the next deploy may know its task."""
    if record.cadence is not None or run.mark is None or run.has_started:
        return concluded(record, run, "failed", now, reason)
    return refused(record, run, reason, now, retry)


def corrected(record: Record, line: ClosedRun) -> Record:
    """A run that was given up as lost has finished after all."""
    last = record.last_run
    if last is None or line.serial > record.serial or find_run(record, line.key, line.serial):
        return record
    if (last.key, last.serial) != (line.key, line.serial):
        # Of two lines with one serial, readers of the history take the later.
        is_of_this_life = line.started_at is not None and line.started_at >= record.created_at
        return replace(record, journal=Journal(history=(line,))) if is_of_this_life else record
    if last.status != "lost":
        return record
    if line.status in FAILURES:
        return replace(record, last_run=line)
    record = replace(record, last_run=line, failure_count=0)
    awaits_resume = record.cadence is None and record.state == "paused" and not record.runs
    if awaits_resume and occurrence_key(record) == line.key:
        return after_admitted(replace(record, run_count=record.run_count + 1), line.finished_at)
    return record


def succeeded_late(record: Record, former: Record, run: OpenRun, steering: Steering | None, now: datetime) -> Record:
    """`corrected`, and the run's wish if the schedule is still what it was in ``former``, as the run started."""
    line = line_for(run, "succeeded", now, steering.error if steering else None)
    mended = corrected(record, line)
    is_granted_already = mended is record or record.generation == run.holder
    if steering is None or is_granted_already or run.role != "scheduled" or record.state == "cancelled":
        return mended
    if _definition_of(record) != _definition_of(former):
        return mended
    if record.cadence is None:
        # A cancel that comes too late to stop a one-shot leaves no trace but this.
        is_kept = any((each.serial, each.role) == (run.serial, "scheduled") for each in record.abandoned)
        is_its_end = mended.state == "finished" and mended.last_run == line and record.generation == former.generation
        if not (is_its_end and (is_kept or record.state == "paused")):
            return mended
    return steered(mended, run, steering, "active", now)


def start_deadline(record: Record, run: OpenRun) -> datetime | None:
    """The ``start_by`` that a run had until its first start was granted."""
    last, grace = record.last_run, record.policy.grace
    is_rerun = run.crashes > 0 or (last is not None and last.status in FAILURES and last.key == run.key)
    is_entry = record.declared is not None and record.declared.source == "beat_schedule"
    if grace is None or is_rerun or is_entry or run.role == "extra" or run.step != (0, 0):
        return None
    return run.due_at + grace + jitter_offset(record)
