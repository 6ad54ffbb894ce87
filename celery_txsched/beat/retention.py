"""Purging records that have been settled for longer than ``txsched_retention``."""

from __future__ import annotations

from datetime import datetime

from celery_txsched.rules.record import Record
from celery_txsched.rules.standing import is_purgeable
from celery_txsched.store.keys import Partition
from celery_txsched.store.store import Store
from celery_txsched.store.update import apply

_SLICE = 200


def purge_slice(store: Store, partition: Partition) -> bool:
    """Returns whether there may be more."""
    claim = store.claim(partition, _SLICE, settled_for=store.settings.retention)
    for snapshot in claim.snapshots:
        if not snapshot.stamp:
            store.set_aside(partition, snapshot)
    claim.snapshots = [snapshot for snapshot in claim.snapshots if snapshot.stamp]
    # No second attempt: a record that has changed since the claim may have been settled anew.
    apply(store, claim, _purged, for_beat=True, attempts=1)
    return bool(claim.snapshots)


def _purged(_: int, record: Record | None, now: datetime) -> tuple[Record | None, None]:
    return None if record is None or is_purgeable(record) else record, None
