"""When to look at each partition next, and sleeping until then or until a write brings that forward."""

from __future__ import annotations

import time
from datetime import datetime

from celery_txsched.rules.instants import to_ms
from celery_txsched.store.clock import Moment
from celery_txsched.store.link import Listener

# Two beats wake together for a record that only one can evaluate. The other gives it this head start.
_HEAD_START = 0.05


class Alarm:
    """Times are this host's monotonic ones."""

    def __init__(self, listener: Listener, poll_period: float) -> None:
        self._listener, self._poll_period = listener, poll_period
        self._look_at: dict[int, float] = {}
        self._offset: float | None = None
        self._yield_from = float("-inf")

    def is_due(self, partition: int) -> bool:
        now = time.monotonic()
        return self._look_at.get(partition, now) <= now and not 0 <= now - self._yield_from < _HEAD_START

    def looked(self, partition: int, moment: Moment, next_look_ms: int | None, left_until: datetime | None) -> None:
        self._offset = offset = moment.monotonic - to_ms(moment.now) / 1000
        poll_at = moment.monotonic + self._poll_period
        self._look_at[partition] = poll_at if next_look_ms is None else min(poll_at, next_look_ms / 1000 + offset)
        if left_until is not None:
            self._yield_from = to_ms(left_until) / 1000 + offset - 0.005

    def postpone(self, partition: int, seconds: float) -> None:
        self._look_at[partition] = time.monotonic() + seconds

    def sleep(self, partitions: int, until: float) -> None:
        """Return when a partition is due, and by ``until`` in any case."""
        while True:
            now = time.monotonic()
            wake_at = min(self._look_at.get(number, now) for number in range(partitions))
            if 0 <= max(wake_at, now) - self._yield_from < _HEAD_START:
                wake_at = self._yield_from + _HEAD_START
            seconds = min(wake_at, until) - now
            messages = self._listener.wait(max(seconds, 0))
            for message in messages:
                self._bring_forward(message)
            if seconds <= 0 or not messages:
                return

    def close(self) -> None:
        self._listener.close()

    def _bring_forward(self, message: bytes) -> None:
        try:
            number, score = map(int, message.split())
        except ValueError:  # The subscription is new, so a wake-up may have been missed.
            self._look_at.clear()
            return
        if self._offset is not None and number in self._look_at:
            self._look_at[number] = min(self._look_at[number], score / 1000 + self._offset)
