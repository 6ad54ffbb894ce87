"""Schedules, runs and changes as users see them."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, cast

from msgspec.structs import asdict

from celery_txsched.cadences.kinds import AnyCadence
from celery_txsched.protocol.condition import retry_at
from celery_txsched.protocol.control import Action
from celery_txsched.protocol.definitions import Outcome
from celery_txsched.protocol.ext import paused_until
from celery_txsched.protocol.overrides import overridden
from celery_txsched.protocol.permits import waits_for
from celery_txsched.protocol.record import ClosedRun, OpenRun, Record
from celery_txsched.protocol.revisions import revision_of
from celery_txsched.protocol.states import ClosedStatus
from celery_txsched.rules.schedule import ScheduleCore
from celery_txsched.service.calls.carried import options_without_context
from celery_txsched.service.calls.payload import decode_payload
from celery_txsched.service.pydantic_schemas import JSON_ARRAY, JSON_CADENCE, JSON_OBJECT, as_object
from celery_txsched.store import queries
from celery_txsched.store.codec import UnreadableRecord
from celery_txsched.store.store import Store

RunStatus = Literal["queued", "waiting", "running", "retrying"] | ClosedStatus


@dataclass(frozen=True)
class Run:
    """One occurrence on its way to a worker, in it, or past it."""

    key: str
    status: RunStatus
    due_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: str | None = None
    worker: str | None = None
    retries: int = 0


@dataclass(frozen=True)
class Change:
    """Who did what to a schedule."""

    action: Action
    at: datetime
    by: str
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Schedule(ScheduleCore):
    """A stored schedule. Arguments that only beat's code can give, such as a ``BeatLazyFunc``, are empty."""

    cadence: Annotated[AnyCadence, JSON_CADENCE] | None = field(kw_only=False)
    task: str
    args: Annotated[list[Any], JSON_ARRAY] = field(hash=False)
    kwargs: Annotated[dict[str, Any], JSON_OBJECT] = field(hash=False)
    options: Annotated[dict[str, Any], JSON_OBJECT] = field(hash=False)
    policy: Annotated[dict[str, Any], JSON_OBJECT] = field(hash=False)
    retry_at: datetime | None
    note: str | None
    declared: bool
    last_run: Run | None
    run_count: int
    failure_count: int
    created_at: datetime
    created_by: str
    # One more with each new definition. It does not begin at 1.
    revision: int = 0
    # Of a declared schedule: the keywords whose value is not the code's.
    overrides: tuple[str, ...] = ()
    paused_until: datetime | None = None
    # The limit for which one of its runs is waiting.
    waiting_for: str | None = None


class Receipt(NamedTuple):
    """What placing a schedule did, and the schedule as it then stood."""

    outcome: Outcome
    schedule: Schedule

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: Any) -> dict[str, Any]:
        return as_object(cls, handler)


def run_view(run: OpenRun | ClosedRun) -> Run:
    if isinstance(run, ClosedRun):
        return Run(
            run.key,
            run.status,
            run.due_at,
            run.started_at,
            run.finished_at,
            run.error,
            run.worker,
            run.retries,
        )
    status: RunStatus = "running" if run.phase == "running" else "retrying" if run.step else "queued"
    status = "waiting" if run.phase == "waiting" else status
    retries = run.step[1] if run.step else 0
    return Run(run.key, status, run.due_at, run.started_at, None, run.error, run.worker, retries)


def schedule_view(record: Record, body: bytes | None) -> Schedule:
    """``body`` is None, or may fail to decode, where this process can't read the arguments."""
    try:
        args, kwargs, options = decode_payload(body or b"")
    except ValueError:
        args = kwargs = options = None
    return Schedule(
        id=record.id,
        cadence=record.cadence,
        next_due_at=record.next_due_at,
        state=record.state,
        last_error=record.last_error,
        attempt=record.attempt,
        tenant=record.tenant,
        generation=record.generation,
        task=record.call.task,
        args=args or [],
        kwargs=kwargs or {},
        options=options_without_context(options) if options else {},
        policy=asdict(record.policy),
        retry_at=retry_at(record) if record.runs else None,
        note=record.note,
        declared=record.declared is not None,
        last_run=None if record.last_run is None else run_view(record.last_run),
        run_count=record.run_count,
        failure_count=record.failure_count,
        created_at=record.created_at,
        created_by=record.created_by,
        revision=revision_of(record),
        overrides=overridden(record),
        paused_until=paused_until(record),
        waiting_for=waits_for(record),
    )


def view_of(store: Store, record: Record) -> Schedule:
    try:
        return schedule_view(record, queries.body_of(store, record.tenant, record.call))
    except UnreadableRecord:
        return schedule_view(record, None)


def known_options(store: Store, record: Record) -> dict[str, Any] | None:
    """As a view has them. None where a view would have none because this process can't know them."""
    try:
        _, _, options = decode_payload(queries.body_of(store, record.tenant, record.call))
    except (ValueError, UnreadableRecord):
        return None
    return None if options is None else options_without_context(options)


def runs_of(store: Store, record: Record, most: int | None = None) -> list[Run]:
    """Newest first."""
    runs: dict[int, OpenRun | ClosedRun] = {}
    if record.last_run is not None:
        runs |= {run.serial: run for run in queries.closed_runs(store, record)}
    # A run that was reclaimed is open again, whatever the history says.
    runs |= {run.serial: run for run in record.runs}
    return [run_view(runs[serial]) for serial in sorted(runs, reverse=True)[:most]]


def changes_of(store: Store, record: Record) -> list[Change]:
    return [Change(cast(Action, edit.action), edit.at, edit.by, edit.note) for edit in queries.edits(store, record)]
