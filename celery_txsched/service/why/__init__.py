"""What became of a slot, or what a schedule is waiting for. It says only what the store shows."""

from __future__ import annotations

from datetime import datetime

from celery_txsched.cadences.times import as_instant
from celery_txsched.service.summaries import existing_record
from celery_txsched.service.why.answer import Why
from celery_txsched.service.why.facts import Facts
from celery_txsched.service.why.runs import of_the_present
from celery_txsched.service.why.slots import of_the_time
from celery_txsched.store.store import Store

__all__ = ["Why", "why"]


def why(
    store: Store,
    tenant: str | None,
    schedule_id: str,
    at: datetime | str | None = None,
    default_zone: str = "UTC",
    *,
    hide_errors: bool = False,
) -> Why:
    moment = None if at is None else as_instant(at, "at")
    facts = Facts(store, existing_record(store, tenant, schedule_id), default_zone, hide_errors)
    return of_the_present(facts) if moment is None else of_the_time(facts, moment)
