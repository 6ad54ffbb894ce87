"""The pure rules: no Redis, no Celery, no clock. Only the names exported here are public."""

from celery_txsched.errors import CadenceError
from celery_txsched.rules.backoff import BackoffDelay, RetryPolicy, backoff_delay, default_retry_policy
from celery_txsched.rules.cadence import Cadence, Delay, Every, next_occurrence
from celery_txsched.rules.schedule import (
    Refusal,
    ScheduleCore,
    ScheduleState,
    after_admitted,
    after_refused,
    cancelled,
    is_due,
    occurrence_key,
    paused,
    resumed,
    settled,
)

__all__ = [
    "BackoffDelay",
    "Cadence",
    "CadenceError",
    "Delay",
    "Every",
    "Refusal",
    "RetryPolicy",
    "ScheduleCore",
    "ScheduleState",
    "after_admitted",
    "after_refused",
    "backoff_delay",
    "cancelled",
    "default_retry_policy",
    "is_due",
    "next_occurrence",
    "occurrence_key",
    "paused",
    "resumed",
    "settled",
]
