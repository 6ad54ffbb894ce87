"""The record that carries on where an entry of another scheduler left off."""

from __future__ import annotations

from datetime import datetime

from msgspec.structs import replace

from celery_txsched.client.definitions import digest_of
from celery_txsched.client.ids import checked_id, checked_text
from celery_txsched.client.payload import encode_payload
from celery_txsched.errors import InvalidSchedule
from celery_txsched.importers.applying import Verdict
from celery_txsched.importers.entry import Entry
from celery_txsched.rules import control
from celery_txsched.rules.cadence import Cadence, Custom, Every, next_occurrence, same_cadence
from celery_txsched.rules.deploys import Declaration, reconciled
from celery_txsched.rules.record import Act, Call, Policy, Record
from celery_txsched.rules.schedule import paused, settled
from celery_txsched.rules.standing import is_declared
from celery_txsched.rules.times import as_instant
from celery_txsched.rules.timing import within_bounds

_DISABLED = "It was disabled at the source."


def run_time_record(entry: Entry, act: Act, limit: int) -> Record:
    timing = entry.timing
    if timing is None:
        raise InvalidSchedule(entry.problem)
    call = Call(checked_text(entry.task, "task"), encode_payload(entry.args, entry.kwargs, entry.options, limit=limit))
    record = Record(
        call,
        as_instant(timing.due_at, "its next run"),
        act.token,
        act.now,
        act.by,
        timing.cadence,
        # No other scheduler looks at whether the last run has ended.
        Policy(start_at=timing.start_at, end_at=timing.end_at, overlap="allow"),
        digest_of(call),
        state="finished" if timing.is_over else "active",
        id=checked_id(entry.name),
    )
    return _as_enabled(within_bounds(record), entry)


def declared_record(entry: Entry, declaration: Declaration, act: Act) -> Record:
    """What a beat would create for the declaration, but due when the entry is, and paused if that is disabled."""
    record = reconciled(None, declaration, (), act)
    cadence, timing, last_run_at = record.cadence, entry.timing, entry.last_run_at
    assert cadence is not None
    if isinstance(cadence, Custom):
        record = replace(record, cadence=Custom(cadence.description, last_run_at.isoformat() if last_run_at else ""))
    elif last_run_at is not None and (record.policy.start_at or act.now) <= act.now:
        if timing is not None and same_cadence(cadence, timing.cadence):
            due_at = timing.due_at
        elif isinstance(cadence, Cadence):
            due_at = next_occurrence(cadence, last_run_at)
        else:
            due_at = last_run_at + cadence.period
        cadence = Every(cadence.period, due_at) if isinstance(cadence, Every) else cadence
        record = within_bounds(replace(record, cadence=cadence, next_due_at=due_at))
    if timing is not None and timing.is_over and timing.cadence is not None and not settled(record):
        return replace(paused(record), note="It had expired at the source.")
    return _as_enabled(record, entry)


def _as_enabled(record: Record, entry: Entry) -> Record:
    if entry.is_enabled or settled(record):
        return record
    return replace(paused(record), note=f"{_DISABLED} {entry.note}".strip())


def adopted(stored: Record | None, new: Record, act: Act, *, was_imported: bool) -> tuple[Record | None, Verdict]:
    """Whatever has happened to a schedule here wins over the source."""
    if stored is None:
        if was_imported:
            return None, ("kept", "It was imported before, and is not placed again.")
        return new, ("created", "")
    is_ours = stored.created_by == act.by
    is_same_code = is_declared(stored) and is_declared(new) and _gist(stored)[0] == _gist(new)[0]
    is_retired = stored.declared is not None and not is_declared(stored)
    if not (stored.serial or stored.has_edits or is_retired) and (is_ours or (is_same_code and not was_imported)):
        # Nothing has happened to it here, and the source may have gone on firing it since an earlier import.
        is_current = _gist(stored) == _gist(new) and _is_due_alike(stored, new, act)
        return (stored, ("kept", "")) if is_current else (new, ("updated", ""))
    if is_ours or was_imported:
        return stored, ("kept", "")
    if is_declared(stored) != is_declared(new) or (not is_declared(new) and _gist(stored)[:2] != _gist(new)[:2]):
        raise InvalidSchedule("Another schedule has this id here. Delete that, or rename the entry, and import again.")
    if new.state == "paused" and stored.state == "active":
        return control.pause(stored, act, new.note), ("updated", "")
    return stored, ("kept", "")


def _gist(record: Record) -> tuple[object, ...]:
    cadence: object = record.cadence
    if isinstance(cadence, Every):
        cadence = cadence.period
    elif isinstance(cadence, Custom):
        cadence = cadence.last_run_at and datetime.fromisoformat(cadence.last_run_at)
    return record.declared.fingerprint if record.declared else record.digest, cadence, record.policy, record.state


def _is_due_alike(stored: Record, new: Record, act: Act) -> bool:
    if isinstance(new.cadence, Custom):
        return True
    if new.next_due_at == act.now:
        return stored.next_due_at <= act.now
    return stored.next_due_at == new.next_due_at
