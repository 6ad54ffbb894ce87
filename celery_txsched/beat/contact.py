"""How long this beat has had unbroken contact with Redis. Silence from others counts only for that long."""

from __future__ import annotations

from datetime import datetime, timedelta

from celery_txsched.store.clock import Moment


class Contact:
    def __init__(self, longest_gap: timedelta) -> None:
        self._longest_gap = longest_gap.total_seconds()
        self._since: datetime | None = None
        self._heard_at: float | None = None
        self.was_ever_broken = False

    def heard(self, moment: Moment) -> datetime:
        """Note an answer from Redis, and return when the contact began."""
        # A Redis that froze for less than a call's timeout gave no error, here or to the workers.
        if self._heard_at is not None and moment.monotonic - self._heard_at > self._longest_gap:
            self.lost()
        self._heard_at = moment.monotonic
        self._since = self._since or moment.now
        return self._since

    def lost(self) -> None:
        self.was_ever_broken = self._heard_at is not None
        self._since = None
