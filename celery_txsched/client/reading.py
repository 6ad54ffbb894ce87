"""The views of a record that need more from Redis than the record itself."""

from __future__ import annotations

from celery_txsched.client.views import Change, Run, Schedule, run_view, schedule_view
from celery_txsched.rules.record import ClosedRun, OpenRun, Record
from celery_txsched.store import queries
from celery_txsched.store.codec import UnreadableRecord
from celery_txsched.store.store import Store


def view_of(store: Store, record: Record) -> Schedule:
    if not record.call.blob:
        return schedule_view(record, record.call.body)
    try:
        return schedule_view(record, store.body_of(store.namespace.partition_of(record.tenant), record.call))
    except UnreadableRecord:
        return schedule_view(record, None)


def runs_of(store: Store, record: Record, most: int | None = None) -> list[Run]:
    """Newest first."""
    runs: dict[int, OpenRun | ClosedRun] = {}
    if record.last_run is not None:
        runs |= {run.serial: run for run in queries.closed_runs(store, record)}
    # A run that was reclaimed is open again, whatever the history says.
    runs |= {run.serial: run for run in record.runs}
    return [run_view(runs[serial]) for serial in sorted(runs, reverse=True)[:most]]


def changes_of(store: Store, record: Record) -> list[Change]:
    return [Change(edit.action, edit.at, edit.by, edit.note) for edit in queries.edits(store, record)]
