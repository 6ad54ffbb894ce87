"""Everything about one schedule."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from celery_txsched.client.describe import named
from celery_txsched.client.reading import changes_of, runs_of, view_of
from celery_txsched.client.views import Change, Run, Schedule
from celery_txsched.errors import ScheduleNotFound
from celery_txsched.rules.record import Record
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
