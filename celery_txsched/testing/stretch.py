"""A stretch: a span of simulated time in which recurring runs only repeat themselves, as in most of a long advance.

Each run still goes through the rules, the guard and Celery's tracer. But its message is a copy of an earlier one, and
its record stays here between the steps. Whoever turns to the store has the records written first, and ends the stretch.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from unittest.mock import patch

from celery import Celery

from celery_txsched.beat.loop import Beat
from celery_txsched.beat.publish.run_message import log_sending
from celery_txsched.celery_compat import publishing_is_watched
from celery_txsched.protocol.attempts import Start, started
from celery_txsched.protocol.condition import is_failing
from celery_txsched.protocol.decision import decide
from celery_txsched.protocol.delivery import committed
from celery_txsched.protocol.due_times import look_at
from celery_txsched.protocol.features import needs_of
from celery_txsched.protocol.record import Record
from celery_txsched.store import holds
from celery_txsched.store.clock import Moment
from celery_txsched.store.codec import Snapshot
from celery_txsched.store.namespace import Partition
from celery_txsched.store.store import Reading
from celery_txsched.store.update import apply, sole_result
from celery_txsched.testing.isolation import Worker
from celery_txsched.testing.patterns import Name, Pattern
from celery_txsched.testing.runs import RecordingStore
from celery_txsched.worker import finishes
from celery_txsched.worker.current_attempt import Attempt
from celery_txsched.worker.reports import Report

_MOST_SCHEDULES = 32
# A record's journal grows with each run until it is written.
_MOST_MOMENTS = 500


@dataclass(slots=True)
class _Repeating:
    store: RecordingStore
    stored: Reading
    pattern: Pattern
    record: Record
    due_at: datetime


class Stretches:
    """One at a time. Every call to a store must be made inside `ended`."""

    def __init__(self, worker: Worker, now: Callable[[], datetime]) -> None:
        self._worker, self._now = worker, now
        self.patterns: dict[Name, Pattern] = {}
        # A thread of the app's may turn to the store at any time.
        self._lock = threading.RLock()
        # In the order in which passes would fire those that are due together.
        self._repeating: dict[Name, _Repeating] = {}

    @contextmanager
    def ended(self) -> Iterator[None]:
        """In here the store is as it would have been without a stretch, and none begins."""
        with self._lock:
            self.end()
            yield

    def end(self) -> None:
        with self._lock:
            repeating, self._repeating = self._repeating, {}
            for each in repeating.values():
                self._write(each)

    def _write(self, each: _Repeating) -> None:
        sole_result(apply(each.store, each.stored, lambda *_: (each.record, None), now=self._now(), for_beat=True))

    def play(self, store: RecordingStore, beat: Beat, apps: list[Celery], until: datetime) -> bool:
        """Go on to just before ``until``, or the first work of another kind. Returns whether any time has passed.

        The last moment may leave work to do, such as a retry or a task that was sent.
        """
        began_at = self._now()
        with self._lock:
            until = self._begin(store, until)
            if not self._repeating:
                return False
        with (
            patch.object(store, "start", partial(self._start, store.start)),
            patch.object(finishes, "report_success", partial(self._succeed, finishes.report_success)),
        ):
            try:
                for _ in range(_MOST_MOMENTS):
                    if not self._play_moment(store, beat, apps, min(until, self._worker.next_start or until)):
                        break
            finally:
                self.end()
        return self._now() != began_at

    def _begin(self, store: RecordingStore, until: datetime) -> datetime:
        """Take the first records that are due, for as long as they repeat. Returns when another is due."""
        if not self.patterns or holds.in_force(store, self._now()):
            return until
        # No more than one pass would take, since a worker has its turn between two.
        most, found = min(_MOST_SCHEDULES, store.settings.max_inflight), []
        for partition in store.namespace.partitions():
            for n, (address, due_at) in enumerate(store.first_due(partition, most + 1)):
                if due_at >= until or n == most or not (each := self._if_repeating(store, partition, address, due_at)):
                    until = min(until, due_at)
                    break
                found.append(each)
        found.sort(key=lambda each: (each.stored.partition.number, each.stored.snapshots[0].address))
        self._repeating = {(each.record.tenant, each.record.id): each for each in found}
        return until

    def _if_repeating(
        self, store: RecordingStore, partition: Partition, address: bytes, due_at: datetime
    ) -> _Repeating | None:
        stored = store.read(partition, [address])
        if (record := stored.snapshots[0].record) is None or _next_repeat(record) != due_at:
            return None
        pattern = self.patterns.get((record.tenant, record.id))
        return _Repeating(store, stored, pattern, record, due_at) if pattern and pattern.call == record.call else None

    def _play_moment(self, store: RecordingStore, beat: Beat, apps: list[Celery], until: datetime) -> bool:
        """Returns whether the stretch can go on."""
        with self._lock:
            now = min([each.due_at for each in self._repeating.values()], default=until)
            if now >= until or publishing_is_watched():
                return False
            store.clock.set_to = now
            due = [each for each in self._repeating.values() if each.due_at == now]
            keys = [self._fire(each, beat) for each in due]
        # Only now, since a log's handler is the app's code.
        for each, key in zip(due, keys, strict=True):
            log_sending(each.record, each.record.call.task, key)
        self._worker.work(apps)
        for each in due:
            each.due_at = _next_repeat(each.record) or now
            if each.due_at <= now:
                return False
        return self._now() == now

    def _fire(self, each: _Repeating, beat: Beat) -> str:
        """Returns the run's key. A schedule that is at rest, and on time, always opens one."""
        now = each.due_at
        outlook = beat.firing.outlook(now, beat.code, in_contact_since=now)
        record, (run,) = decide(each.record, outlook, 1)
        each.store.note_run(record, run)
        self._worker.receive(each.pattern.message_for(record, run, each.stored.partition.epoch.decode()))
        each.record = committed(record, run, each.pattern.sent, now, outlook.stale_after, outlook.retry)
        return run.key

    def _start(
        self, otherwise: Callable[..., Reading], partition: Partition, tenant: str | None, name: str, start: Start
    ) -> Reading:
        with self._lock:
            if (each := self._repeating.get((tenant, name))) is None:
                return otherwise(partition, tenant, name, start)
            now, before = self._now(), each.stored.snapshots[0]
            each.record = started(each.record, start, now)
            # With the stamp from before the stretch, a write that rests on this is decided on again.
            snapshot = Snapshot(before.address, before.stamp, each.record)
            return Reading(partition, [snapshot], Moment(now, each.stored.moment.monotonic))

    def _succeed(
        self, otherwise: Callable[..., None], app: Celery, attempt: Attempt, change: Report, seen: Reading
    ) -> None:
        with self._lock:
            if (each := self._repeating.get((attempt.ticket.tenant, attempt.ticket.schedule_id))) is None:
                otherwise(app, attempt, change, seen)
            else:
                each.record = change(each.record, self._now())


def _next_repeat(record: Record) -> datetime | None:
    """When it is due, if it is well and at rest. What needs a feature, such as a limit, has indexes to keep in step."""
    if record.cadence is None or record.cadence.must_be_asked or record.state != "active":
        return None
    return None if record.runs or is_failing(record) or needs_of(record) else look_at(record)
