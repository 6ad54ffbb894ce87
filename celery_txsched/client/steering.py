"""How a run steers its schedule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from celery.exceptions import Ignore


@dataclass(frozen=True)
class Next:
    """Return this from a scheduled task to redefine its next cycle. What is left out stays as it is.

    The time moves one occurrence, or re-arms a one-shot. The payload stays until the schedule is redefined.
    """

    at: datetime | str | None = None
    after: timedelta | float | None = None
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    message: object = None

    def __json__(self) -> None:
        """Outside a scheduled run there is nothing to steer, and the task's result is empty."""


# As an Ignore it passes through autoretry_for, and does no harm outside a scheduled run.
class CancelPeriodic(Ignore):  # type: ignore[misc]
    """Raise this in a scheduled task to cancel its schedule. The task has not failed."""
