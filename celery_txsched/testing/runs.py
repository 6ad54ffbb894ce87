"""Every run of a test, however short the store's own history is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from msgspec import structs

from celery_txsched.cadences.times import from_ms
from celery_txsched.protocol.record import Call, ClosedRun, OpenRun, Record
from celery_txsched.service.views import Run, Schedule, run_view, view_of
from celery_txsched.store.clock import Clock
from celery_txsched.store.location import StoreSettings
from celery_txsched.store.namespace import Partition
from celery_txsched.store.store import Reading, Store
from celery_txsched.store.writes import Write


@dataclass(frozen=True, kw_only=True)
class RecordedRun(Run):
    """A `Run`, with its schedule and what it was sent to do."""

    schedule_id: str
    tenant: str | None
    task: str
    args: list[Any] = field(hash=False)
    kwargs: dict[str, Any] = field(hash=False)


@dataclass(slots=True)
class _Entry:
    sent: Schedule
    run: OpenRun | ClosedRun
    # Made when somebody asks: of a long advance, most runs are never looked at.
    view: RecordedRun | None = None


class RunLog(dict[tuple[str, int], _Entry]):
    """By key and serial, in the order that they were opened."""

    def runs(self) -> list[RecordedRun]:
        return list(map(_view_of, self.values()))


def _view_of(entry: _Entry) -> RecordedRun:
    if entry.view is None:
        sent, progress = entry.sent, vars(run_view(entry.run))
        args, kwargs = list(sent.args), dict(sent.kwargs)
        entry.view = RecordedRun(
            **progress, schedule_id=sent.id, tenant=sent.tenant, task=sent.task, args=args, kwargs=kwargs
        )
    return entry.view


class RecordingStore(Store):
    """It notes the runs that it writes, and what spares a simulation from looking for other work at each step."""

    def __init__(self, settings: StoreSettings, clock: Clock, log: RunLog) -> None:
        super().__init__(settings, clock)
        self._log = log
        self._sent: dict[tuple[str | None, str, Call], Schedule] = {}
        # By partition, as of its latest purge.
        self.purgeable_from: dict[int, datetime] = {}
        self.has_deadlines = False

    def server_warnings(self) -> list[str]:
        """A test's store saves nothing, on purpose."""
        return []

    def claim(self, partition: Partition, limit: int, **how: Any) -> Reading:
        claim = super().claim(partition, limit, **how)
        if (retention := how.get("settled_for")) is not None:
            first_settled = claim.moment.now if claim.next_look_ms is None else from_ms(claim.next_look_ms)
            self.purgeable_from[partition.number] = first_settled + retention
        return claim

    def start(self, *arguments: Any, **how: Any) -> Reading:
        reading = super().start(*arguments, **how)
        if (record := reading.snapshots[0].record) is not None:
            for run in record.runs:
                self.note_run(record, run)
        return reading

    def write(self, partition: Partition, writes: Sequence[Write], **how: Any) -> tuple[bytes, int | None]:
        verdicts, earliest = super().write(partition, writes, **how)
        for write, verdict in zip(writes, verdicts, strict=True):
            if verdict == ord("1"):
                self._note(write)
        return verdicts, earliest

    def _note(self, write: Write) -> None:
        before, after = write.before.record, write.after.record
        gone = {(run.key, run.serial) for run in before.runs} if before else set()
        if after is not None:
            self.has_deadlines |= after.policy.expect_success_within is not None
            runs: list[OpenRun | ClosedRun] = [*(write.journal.closed if write.journal else ()), *after.runs]
            for run in runs:
                gone.discard((run.key, run.serial))
                self.note_run(after, run)
        # Deleting a schedule closes none of its runs.
        for entry in filter(None, map(self._log.get, gone)):
            entry.view = replace(_view_of(entry), status="withdrawn", finished_at=self.clock.set_to)

    def note_run(self, record: Record, run: OpenRun | ClosedRun) -> None:
        known = self._log.get(identity := (run.key, run.serial))
        self._log[identity] = _Entry(known.sent if known else self._as_sent(record, run), run)

    def _as_sent(self, record: Record, run: OpenRun | ClosedRun) -> Schedule:
        call = (run.call if isinstance(run, OpenRun) else None) or record.call
        if (name := (record.tenant, record.id, call)) not in self._sent:
            self._sent[name] = view_of(self, structs.replace(record, call=call))
        return self._sent[name]
