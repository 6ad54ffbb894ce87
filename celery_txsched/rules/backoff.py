"""How long a refused occurrence waits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

_MICROSECOND = timedelta(microseconds=1)
# One microsecond doubled this often is past any timedelta.
_MOST_DOUBLINGS = 70


@dataclass(frozen=True)
class RetryPolicy:
    """The first wait, and the longest."""

    base: timedelta
    max: timedelta


default_retry_policy = RetryPolicy(base=timedelta(seconds=30), max=timedelta(hours=1))

BackoffDelay = Callable[[int, RetryPolicy], timedelta]


def backoff_delay(attempt: int, policy: RetryPolicy = default_retry_policy) -> timedelta:
    """``base`` for the first attempt, then doubling, never more than ``max``."""
    doublings = min(max(attempt - 1, 0), _MOST_DOUBLINGS)
    return min((policy.base // _MICROSECOND) << doublings, policy.max // _MICROSECOND) * _MICROSECOND
