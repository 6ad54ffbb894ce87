"""What the end of a run means for its schedule: error policies, delays and steering."""

from __future__ import annotations

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from celery_txsched.protocol.control import cancel, halted
from celery_txsched.protocol.due_times import admitted, advanced, moved_to
from celery_txsched.protocol.record import Act, Call, OpenRun, Record
from celery_txsched.protocol.revisions import with_revision_of
from celery_txsched.protocol.runs import FAILURES, brief, with_calls_pinned, with_edit, with_run, without_run
from celery_txsched.protocol.states import ClosedStatus
from celery_txsched.rules.schedule import ScheduleState, after_admitted, settled

_ABANDONED_FOR = timedelta(hours=1)
# How the note of such a pause begins. The error follows.
PAUSED_BY_ERROR = "continue_on_error=False: "


class Steering(Struct, frozen=True):
    """What a run asked of its schedule."""

    at: datetime | None = None
    after: timedelta | None = None
    call: Call | None = None
    cancel: bool = False
    # Why what it asked for can't be done.
    error: str | None = None


def concluded(record: Record, run: OpenRun, status: ClosedStatus, now: datetime, error: str | None = None) -> Record:
    """Close a run, and apply the schedule's policies."""
    if run.mark is not None and record.cadence is not None:
        if status in ("missed", "skipped"):
            # It did not run, so the slots that have passed since its own are not collapsed into it.
            record = advanced(with_run(record, replace(run, mark=None)), run.due_at)
        else:
            record = admitted(record)
    record = without_run(record, run, status, now, error)
    if record.abandoned and now - (record.abandoned[-1].look_at or now) > _ABANDONED_FOR:
        record = replace(record, abandoned=())
    if run.role == "extra":
        return record

    has_failed, policy = status in FAILURES, record.policy
    must_pause = has_failed and not policy.continue_on_error and not run.final
    if settled(record):
        return _paused_for_its_return(record, run, brief(error) or status, now) if must_pause else record
    if record.cadence is None:
        if not must_pause:
            return after_admitted(replace(record, run_count=record.run_count + 1), now)
    elif has_failed and policy.delay_after_error is not None:
        record = moved_to(record, now + policy.delay_after_error)
    elif record.cadence is not None and record.cadence.follows_runs:
        record = moved_to(record, record.cadence.first_due(now))
    return _paused_by_error(record, run, brief(error) or status, now) if must_pause else record


def _paused_by_error(record: Record, run: OpenRun, reason: str, now: datetime) -> Record:
    was_active, record = record.state == "active", halted(record, now)
    if settled(record):
        return record
    if was_active:
        record = with_edit(record, "paused", Act(now, run.key, ""), f"{PAUSED_BY_ERROR}{reason}")
    return replace(record, last_error=reason)


def _paused_for_its_return(record: Record, run: OpenRun, reason: str, now: datetime) -> Record:
    """A retired schedule may come back, under this id or a new one, and must not run on past its failure then."""
    if record.declared is None or record.declared.retired_from != "active":
        return record
    record = _paused_by_error(replace(record, state="active"), run, reason, now)
    assert record.declared is not None
    return replace(record, state="finished", declared=replace(record.declared, retired_from=record.state))


def succeeded(record: Record, run: OpenRun, steering: Steering | None, now: datetime) -> Record:
    """Close a run that returned, and let it steer if the schedule is still the one that it ran for."""
    state_before = record.state
    record = concluded(record, run, "succeeded", now, steering.error if steering else None)
    if steering is None or run.role != "scheduled" or run.final:
        return record
    return steered(record, run, steering, state_before, now)


def steered(record: Record, run: OpenRun, steering: Steering, state_before: ScheduleState, now: datetime) -> Record:
    """Grant the wish of a run that has closed. ``state_before`` is the schedule's state while that run was open."""
    is_timed = steering.at is not None or steering.after is not None
    if record.cadence is None and (is_timed or steering.cancel):
        record = replace(record, state=state_before)
    elif is_timed and record.state == "finished" and record.policy.end_at is not None and not record.is_retired:
        # Its next slot is past the end, but the time asked for may not be. Moving it checks the bounds again.
        record = replace(record, state="active")
    if settled(record):
        return record
    if steering.cancel:
        return cancel(record, Act(now, run.key, ""), "CancelPeriodic")[0]
    if steering.call is not None:
        record = replace(with_calls_pinned(record), call=steering.call)
    if not is_timed:
        return record
    due_at = steering.at or now + (steering.after or timedelta(0))
    record = moved_to(record, due_at if record.cadence is None else max(due_at, now))
    # The new time may be the very instant that has just run, so it needs keys of its own.
    return with_revision_of(replace(record, generation=run.holder), record)
