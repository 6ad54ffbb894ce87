"""What every face says of a schedule: each sentence about it, the schedule at a glance, and its detail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import Any

from celery_txsched.errors import ScheduleNotFound
from celery_txsched.protocol import condition
from celery_txsched.protocol.due_times import jitter_offset
from celery_txsched.protocol.ext import paused_until
from celery_txsched.protocol.permits import waits_for
from celery_txsched.protocol.record import Record
from celery_txsched.service import remarks
from celery_txsched.service.calls.launcher import LAUNCH_TASK
from celery_txsched.service.limits import Limit
from celery_txsched.service.quoted_errors import error_type, note_with_error_type, record_with_error_types
from celery_txsched.service.redaction import Hidden, ShownCall, shown_call
from celery_txsched.service.remarks import Remark
from celery_txsched.service.views import Change, Run, Schedule, changes_of, run_view, runs_of, view_of
from celery_txsched.service.wording import (
    brief_json,
    brief_repr,
    cadence_in_words,
    clipped,
    counted,
    duration_in_words,
    named,
    near,
    policy_value,
    relative_time,
    unusual,
    when,
    zone_of,
)
from celery_txsched.store import queries
from celery_txsched.store.codec import NewerFormat, UnreadableRecord
from celery_txsched.store.holds import Hold, covers, hold_on
from celery_txsched.store.store import Store

RUNS_AT_A_GLANCE = 12
_UPCOMING_IN_DETAIL = 10
_LONGEST_CANVAS = 1000
_LONGEST_ARGUMENT = 60
_LONGEST_REASON = 200


@dataclass(frozen=True)
class Glance:
    """How a schedule is doing, and why. Its arguments, which may be large, are not read."""

    tenant: str | None
    id: str
    state: str
    task: str
    badges: list[str]
    remarks: list[Remark]
    cadence: str
    time_zone: str | None
    next_run: datetime | None
    # Newest first.
    runs: list[Run]


def glance_at(
    store: Store, record: Record, now: datetime, holds: Sequence[Hold] | None = None, *, hide_errors: bool
) -> Glance:
    """For a list, give the ``holds`` that are in force, which saves asking for each row."""
    record = record_with_error_types(record) if hide_errors else record
    if holds is None:
        hold = hold_on(store, record.tenant, now)
    else:
        hold = next((each for each in holds if covers(each, record.tenant)), None)
    alarming = {
        "failing": remarks.on_failure(record, now),
        "held": remarks.on_hold(record, hold),
        "late": None if hold else remarks.on_lateness(record, now),
        "waiting": remarks.on_limit(record, now),
    }
    alarms = [badge for badge, remark in alarming.items() if remark]
    others = (None if hold else remarks.on_queue(record, now), remarks.on_override(record))
    return Glance(
        tenant=record.tenant,
        id=record.id,
        state=record.state,
        task="a chain, group or chord" if record.call.task == LAUNCH_TASK else record.call.task,
        badges=alarms if alarms and record.state == "active" else [record.state, *alarms],
        remarks=list(filter(None, (remarks.on_pause(store, record, now), *alarming.values(), *others))),
        cadence=cadence_in_words(record.cadence),
        time_zone=zone_of(record.cadence),
        next_run=next(iter(firings(record, now, 1)), None),
        runs=_shown_runs(runs_of(store, record, RUNS_AT_A_GLANCE), hide_errors),
    )


def _shown_runs(runs: list[Run], hide_errors: bool) -> list[Run]:
    return [replace(run, error=error_type(run.error)) for run in runs] if hide_errors else runs


@dataclass(frozen=True)
class Detail:
    schedule: Schedule
    # Its next due times, and when each will fire.
    upcoming: list[datetime]
    firings: list[datetime]
    history: list[Run]
    changes: list[Change]


def existing_record(store: Store, tenant: str | None, schedule_id: str) -> Record:
    record = queries.record_of(store, tenant, schedule_id)
    if record is None:
        raise ScheduleNotFound(f"There is no schedule {named(tenant, schedule_id)}. Check the id and the tenant.")
    return record


def detail_of(store: Store, record: Record, now: datetime, *, hide_errors: bool = False) -> Detail:
    """All from one reading of the record, so that the parts agree."""
    changes = changes_of(store, record)
    if hide_errors:
        record = record_with_error_types(record)
        changes = [replace(change, note=note_with_error_type(change.note)) for change in changes]
    return Detail(
        view_of(store, record),
        condition.upcoming(record, now, _UPCOMING_IN_DETAIL),
        firings(record, now, _UPCOMING_IN_DETAIL),
        _shown_runs(runs_of(store, record), hide_errors),
        changes,
    )


def shown_zone(record: Record, default_zone: str = "UTC") -> str:
    """One-shots and intervals have no zone. Pages show theirs in the app's, in which a form also reads them."""
    return zone_of(record.cadence) or default_zone


def state_in_a_word(record: Record) -> str:
    return "failing" if record.state == "active" and condition.is_failing(record) else record.state


def firings(record: Record, now: datetime, count: int) -> list[datetime]:
    """When it will next fire: its due times, with its jitter."""
    offset = jitter_offset(record)
    return [due_at + offset for due_at in condition.upcoming(record, now, count)]


def next_run_at(record: Record, now: datetime) -> datetime | None:
    """The next try of a refused run, or else when it next fires."""
    return condition.retry_at(record) or next(iter(firings(record, now, 1)), None)


def next_run_in_words(record: Record, now: datetime) -> tuple[str, bool] | None:
    """Such as "in 5 min", and whether it is behind time."""
    if (limit := waits_for(record)) is not None:
        return f"waiting for {limit}", False
    moment = next_run_at(record, now)
    if moment is None:
        return None
    words = relative_time(moment, now)
    if condition.retry_at(record):
        return f"retry {words}", True
    return (f"due {words}", True) if words.endswith("ago") else (words, False)


def next_run_sentence(record: Record, now: datetime, default_zone: str = "UTC") -> str:
    if (line := remarks.on_limit(record, now)) is not None:
        return f"{line.text}."
    moment = next_run_at(record, now)
    if moment is None:
        if (until := paused_until(record)) is not None:
            return f"It is paused until {when(until, now, shown_zone(record, default_zone))}."
        return "It is paused." if record.state == "paused" else "It has no further run."
    return f"Next run: {when(moment, now, shown_zone(record, default_zone))}."


def latest_results(record: Record, now: datetime) -> list[tuple[str, str]]:
    """How the last run ended, then how the newest open one stands: each a status, and since when."""
    results = [(str(record.last_run.status), record.last_run.finished_at)] if record.last_run else []
    for run in record.runs[-1:]:
        results.append(("refused" if run.is_refused else run_view(run).status, run.started_at or run.opened_at))
    return [(word, relative_time(at, now)) for word, at in results]


def why_failing(record: Record) -> str:
    """The error alone. Empty unless it is failing."""
    if not condition.is_failing(record):
        return ""
    errors = [record.last_error, *(run.error for run in record.runs if run.is_refused)]
    return next(filter(None, [*errors, record.last_run.error if record.last_run else None]), "Its last run failed.")


def why_unreadable(problem: UnreadableRecord | NewerFormat) -> str:
    """It follows "1 schedule that", and is the same for all that have the same cause."""
    if isinstance(problem, NewerFormat):
        return f"can't be read without {', '.join(map(repr, problem.features))}. Upgrade celery-txsched here."
    return "can't be read. See `txsched doctor`."


def brief_reason(record: Record) -> str:
    """Why it is failing, or else the note that it was paused with."""
    return clipped(why_failing(record) or record.note or "", _LONGEST_REASON)


def runs_so_far(record: Record) -> str:
    failures = record.failure_count
    return f"{record.run_count:,}" + (f"; {counted(failures, 'failure')} in a row" if failures else "")


def source_in_words(record: Record) -> str:
    if record.declared is None:
        return "Placed at run time"
    where = "@periodic" if record.declared.source == "periodic" else "beat_schedule"
    if not condition.is_declared(record):
        return f"Retired: no live beat declares it any more ({where})"
    return f"Declared in code ({where})" + ("; beat supplies some arguments" if record.call.by_reference else "")


def took(run: Run, now: datetime) -> str | None:
    """How long it ran, or has been running. A run that is waiting has no duration."""
    if run.started_at is None or (run.finished_at is None and run.status != "running"):
        return None
    return duration_in_words(max((run.finished_at or now) - run.started_at, timedelta()))


def run_in_words(run: Run, zone: tzinfo | str, now: datetime) -> str:
    parts = [run.status.capitalize(), f"due {near(run.due_at, zone, now)}", took(run, now), run.error]
    return " · ".join(filter(None, parts))


def policy_in_words(schedule: Schedule, zone: tzinfo | str | None = None, *, always: str = "") -> list[tuple[str, str]]:
    """Each keyword that is not at its default, and the one named by ``always``, with its value."""
    listed = {always, *unusual(schedule.policy)}
    return [(name, policy_value(value, zone)) for name, value in schedule.policy.items() if name in listed]


def use_in_words(limit: Limit) -> str:
    """Such as "18 of 20 in use · 95 started of 100/m · 5 at once for each tenant"."""
    in_all = "" if limit.at_once is None else f" of {limit.at_once:,}"
    parts = [f"Shut, with {limit.in_use:,} in use" if limit.at_once == 0 else f"{limit.in_use:,}{in_all} in use"]
    if limit.rate is not None:
        parts.append(f"{limit.started:,} started of {limit.rate}")
    if limit.tenant_at_once is not None:
        parts.append(f"{limit.tenant_at_once:,} at once for each tenant")
    return " · ".join(parts)


def call_of(schedule: Schedule) -> ShownCall:
    """Its arguments and options as they may be shown."""
    return shown_call(schedule.task, schedule.args, schedule.kwargs, schedule.options)


def arguments_in_words(schedule: Schedule) -> tuple[str, str]:
    """The positional and the keyword ones."""
    call = call_of(schedule)
    return brief_repr(call.args), brief_repr(call.kwargs)


def options_in_words(schedule: Schedule) -> str:
    options = call_of(schedule).options
    return brief_repr({name: value for name, value in options.items() if not name.endswith("argsrepr")})


def canvas_in_words(schedule: Schedule) -> str | None:
    """None unless the schedule launches a canvas."""
    if schedule.task != LAUNCH_TASK or not schedule.args:
        return None
    try:
        return clipped(_written(call_of(schedule).args[0]), _LONGEST_CANVAS)
    except (LookupError, TypeError, AttributeError):  # An imported line can give the launcher anything.
        return None


def _written(signature: Any) -> str:
    kind, args, kwargs = signature["subtask_type"], signature["args"], signature["kwargs"]
    if kind == "chord":
        return f"chord([{', '.join(map(_written, kwargs['header']))}], {_written(kwargs['body'])})"
    if kind:
        return f"{kind}({', '.join(map(_written, kwargs['tasks']))})"
    brief = partial(brief_json, longest=_LONGEST_ARGUMENT)
    positional = [args] if isinstance(args, Hidden) else map(brief, args)
    keywords = [kwargs] if isinstance(kwargs, Hidden) else [f"{name}={brief(value)}" for name, value in kwargs.items()]
    return f"{signature['task']}({', '.join([*positional, *keywords])})"
