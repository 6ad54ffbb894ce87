"""Everything about one schedule."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from celery_txsched.client.commands import view_of
from celery_txsched.client.describe import named
from celery_txsched.client.views import Change, Run, Schedule, run_view
from celery_txsched.errors import ScheduleNotFound
from celery_txsched.rules.record import ClosedRun, OpenRun, Record
from celery_txsched.rules.standing import upcoming
from celery_txsched.store import queries
from celery_txsched.store.store import Store


@dataclass(frozen=True)
class Detail:
    schedule: Schedule
    upcoming: list[datetime]
    history: list[Run]
    changes: list[Change]


def existing_record(store: Store, tenant: str | None, schedule_id: str) -> Record:
    record = queries.record_of(store, tenant, schedule_id)
    if record is None:
        raise ScheduleNotFound(f"There is no schedule {named(tenant, schedule_id)}. Check the id and the tenant.")
    return record


def detail_of(store: Store, record: Record, now: datetime) -> Detail:
    """All from one reading of the record, so that the parts agree."""
    return Detail(view_of(store, record), upcoming(record, now, 10), runs_of(store, record), changes_of(store, record))


def runs_of(store: Store, record: Record, most: int | None = None) -> list[Run]:
    """Newest first."""
    runs: dict[int, OpenRun | ClosedRun] = {run.serial: run for run in record.runs}
    if record.last_run is not None:
        runs |= {run.serial: run for run in queries.closed_runs(store, record)}
    return [run_view(runs[serial]) for serial in sorted(runs, reverse=True)[:most]]


def changes_of(store: Store, record: Record) -> list[Change]:
    return [Change(edit.action, edit.at, edit.by, edit.note) for edit in queries.edits(store, record)]
