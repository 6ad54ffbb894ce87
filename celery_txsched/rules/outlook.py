"""What a beat brings to the rules besides the record."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec import Struct

from celery_txsched.rules.backoff import RetryPolicy
from celery_txsched.rules.cadence import Custom
from celery_txsched.rules.record import OpenRun, Record


class Answer(Struct, frozen=True):
    """What a custom schedule said, with its cadence updated to match; or the error that it raised."""

    is_due: bool
    cadence: Custom
    error: str | None = None


class Outlook(Struct, frozen=True):
    now: datetime
    node: str
    claimed_until: datetime
    # No lease ends before this: workers can't renew while Redis is out of reach.
    leases_end_from: datetime
    stale_after: timedelta
    retention: timedelta
    retry: RetryPolicy
    seems_lost: Callable[[Record, OpenRun], bool]
    ask: Callable[[Record, Custom, datetime], Answer]
