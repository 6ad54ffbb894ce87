"""A stretch of time in which recurring runs only repeat themselves, which is most of a long advance.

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
from typing import Any
from unittest.mock import patch

from celery import Celery

from celery_txsched.beat.loop import Beat
from celery_txsched.beat.publish.run_message import log_sending
from celery_txsched.protocol.attempts import Start, started
from celery_txsched.protocol.condition import is_failing
from celery_txsched.protocol.decision import decide
from celery_txsched.protocol.delivery import committed
from celery_txsched.protocol.due_times import look_at
from celery_txsched.protocol.features import needs_of
from celery_txsched.protocol.record import Record
from celery_txsched.store.clock import Moment
from celery_txsched.store.codec import Snapshot
from celery_txsched.store.keys import Partition, address_of
from celery_txsched.store.redis.link import Link
from celery_txsched.store.store import Reading
from celery_txsched.store.update import apply, sole_result
from celery_txsched.testing.isolation import Worker
from celery_txsched.testing.patterns import Pattern
from celery_txsched.testing.runs import RecordingStore
from celery_txsched.worker import finishes
from celery_txsched.worker.current_attempt import Attempt
from celery_txsched.worker.reports import Report

_MOST_SCHEDULES = 32
# A record's journal grows with each run until it is written.
_MOST_MOMENTS = 500


@dataclass(slots=True)
class _Kept:
    stored: Reading
    pattern: Pattern
    record: Record
    due_at: datetime


class Stretch:
    """It lasts until just before the first work of any other kind, and ``until`` at the latest."""

    def __init__(self, store: RecordingStore, patterns: dict[bytes, Pattern], until: datetime) -> None:
        self._store, self._until = store, until
        # A thread of the app's may turn to the store at any time.
        self._lock = threading.RLock()
        # By address.
        self._kept: dict[bytes, _Kept] = {}
        for partition in store.namespace.partitions():
            self._keep_first_of(partition, patterns)

    def _keep_first_of(self, partition: Partition, patterns: dict[bytes, Pattern]) -> None:
        # No more than one pass would take, since a worker has its turn between two.
        most = min(_MOST_SCHEDULES, self._store.settings.max_inflight)
        entries, has_holds = self._store.first_due(partition, most + 1)
        for n, (address, due_at) in enumerate(entries):
            if due_at < self._until and n < most and not has_holds and (pattern := patterns.get(address)):
                stored = self._store.read(partition, [address])
                record = stored.snapshots[0].record
                if record is not None and record.call == pattern.call and _next_repeat(record) == due_at:
                    self._kept[address] = _Kept(stored, pattern, record, due_at)
                    continue
            self._until = min(self._until, due_at)
            return

    def play(self, beat: Beat, worker: Worker, apps: list[Celery]) -> bool:
        """Returns whether any time has passed. The last moment may leave work, as a retry or a task that was sent."""
        clock, began_at = self._store.clock, self._store.clock.set_to
        if not self._kept:
            return False
        with self._standing_in():
            for _ in range(_MOST_MOMENTS):
                with self._lock:
                    now = min([each.due_at for each in self._kept.values()], default=self._until)
                    if now >= self._until:
                        break
                    clock.set_to = now
                    due = [each for each in self._kept.values() if each.due_at == now]
                    for kept in sorted(due, key=_place_in_passes):
                        self._fire(kept, now, beat, worker)
                worker.work(apps)
                if clock.set_to != now or not all(self._moves_on(kept, now) for kept in due):
                    break
                self._until = min(self._until, worker.next_start or self._until)
        return clock.set_to != began_at

    def _fire(self, kept: _Kept, now: datetime, beat: Beat, worker: Worker) -> None:
        outlook = beat.firing.outlook(now, beat.code, in_contact_since=now)
        record, runs = decide(kept.record, outlook, 1)
        for run in runs:
            self._store.note_run(record, run)
            log_sending(record, record.call.task, run.key)
            worker.receive(kept.pattern.message_for(record, run, kept.stored.partition.epoch.decode()))
            record = committed(record, run, kept.pattern.sent, now, outlook.stale_after, outlook.retry)
        kept.record = record

    def _moves_on(self, kept: _Kept, now: datetime) -> bool:
        kept.due_at = _next_repeat(kept.record) or now
        return kept.due_at > now

    @contextmanager
    def _standing_in(self) -> Iterator[None]:
        """For the guard's two calls to the store. Any other call finds the store as it would have been."""
        send, start, report_success = Link.send, self._store.start, finishes.report_success

        def send_after_ours(*arguments: Any) -> list[Any]:
            self.end()
            return send(*arguments)

        with (
            patch.object(Link, "send", send_after_ours),
            patch.object(self._store, "start", partial(self._start, start)),
            patch.object(finishes, "report_success", partial(self._succeed, report_success)),
        ):
            try:
                yield
            finally:
                self.end()

    def _start(
        self, otherwise: Callable[..., Reading], partition: Partition, tenant: str | None, name: str, start: Start
    ) -> Reading:
        with self._lock:
            if (kept := self._kept.get(address := address_of(tenant, name))) is None:
                return otherwise(partition, tenant, name, start)
            moment = self._moment(kept)
            kept.record = started(kept.record, start, moment.now)
            # With the stamp from before the stretch, a write that rests on this is decided on again.
            snapshot = Snapshot(address, kept.stored.snapshots[0].stamp, kept.record)
            return Reading(partition, [snapshot], moment)

    def _succeed(
        self, otherwise: Callable[..., None], app: Celery, attempt: Attempt, change: Report, seen: Reading
    ) -> None:
        with self._lock:
            if (kept := self._kept.get(seen.snapshots[0].address)) is None:
                otherwise(app, attempt, change, seen)
            else:
                kept.record = change(kept.record, self._moment(kept).now)

    def _moment(self, kept: _Kept) -> Moment:
        return Moment(self._store.clock.set_to or kept.due_at, kept.stored.moment.monotonic)

    def end(self) -> None:
        """Write what was kept."""
        with self._lock:
            ended, self._kept = self._kept, {}
            for kept in ended.values():
                self._write(kept)

    def _write(self, kept: _Kept) -> None:
        now = self._moment(kept).now
        sole_result(apply(self._store, kept.stored, lambda *_: (kept.record, None), now=now, for_beat=True))


def _next_repeat(record: Record) -> datetime | None:
    """When it is due, if it is well and at rest. What needs a feature, such as a limit, has indexes to keep in step."""
    if record.cadence is None or record.cadence.must_be_asked or record.state != "active":
        return None
    return None if record.runs or is_failing(record) or needs_of(record) else look_at(record)


def _place_in_passes(kept: _Kept) -> tuple[int, bytes]:
    return kept.stored.partition.number, kept.stored.snapshots[0].address
