"""What is stored of a schedule and its runs.

These structs are format 1, field order included. Add no field to them: release 1.0 would erase it at its next write.
What is new goes into `Record.ext`, a `Policy` field or a kind of cadence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Raw, Struct

from celery_txsched.cadences.kinds import AnyCadence
from celery_txsched.cadences.skipping.days import Days
from celery_txsched.protocol.policy import Policy
from celery_txsched.protocol.states import ClosedStatus, Phase
from celery_txsched.rules.schedule import ScheduleState


class Call(Struct, frozen=True, array_like=True, gc=False):
    """What to send. ``body`` is the JSON of ``[args, kwargs, options]``, and opaque here."""

    task: str
    body: bytes
    # A large body is stored apart, under this name.
    blob: str = ""
    blob_size: int = 0
    # The parts of the body that are null come from the declaration in beat's code.
    by_reference: bool = False


class OpenRun(Struct, frozen=True, array_like=True, gc=False):
    """One occurrence on its way to a worker, or in it. A message that has no open run is dropped."""

    key: str
    # Counts the runs of this id. A message is good for one serial, so an old one can't start a rerun.
    serial: int
    due_at: datetime
    opened_at: datetime
    phase: Phase
    # When a beat must next look: to publish it, to see if its message is gone, or as its lease ends.
    look_at: datetime | None
    node: str = ""
    # Set until the schedule has moved past this occurrence: when a beat last saw the run queued.
    mark: datetime | None = None
    queue: str = ""
    sent_at: datetime | None = None
    # From when its message may be thought lost.
    stale_at: datetime | None = None
    # (replace nesting, retries) of the latest attempt that started.
    step: tuple[int, int] | None = None
    # The random name of the delivery that started that attempt.
    holder: str = ""
    worker: str | None = None
    started_at: datetime | None = None
    acks_late: bool = False
    # The end of its grace.
    start_by: datetime | None = None
    expires_at: datetime | None = None
    error: str | None = None
    refusals: int = 0
    resends: int = 0
    crashes: int = 0
    # superseded: the schedule was edited since. extra: a trigger, a backfill, or from an earlier life of the id.
    role: Literal["scheduled", "superseded", "extra"] = "scheduled"
    # Cancelled while it ran: no retry, rerun or steering follows.
    final: bool = False
    # False while it waits for a retry or replacement that the stored call can't reproduce.
    resendable: bool = True
    # Its own copy, once the schedule's call has changed.
    call: Call | None = None

    @property
    def has_started(self) -> bool:
        return self.step is not None or self.crashes > 0

    @property
    def is_refused(self) -> bool:
        return self.phase == "unsent" and self.refusals > 0 and self.error is not None


class ClosedRun(Struct, frozen=True, array_like=True, gc=False):
    """A line of history."""

    key: str
    serial: int
    status: ClosedStatus
    due_at: datetime
    finished_at: datetime
    started_at: datetime | None = None
    worker: str | None = None
    error: str | None = None
    retries: int = 0


class Edit(Struct, frozen=True, array_like=True):
    """A line of the log of changes."""

    # Text, so that a word from a later release is shown and not taken for damage.
    action: str
    at: datetime
    by: str
    note: str | None = None


class Declared(Struct, frozen=True, array_like=True):
    """What the store knows of a schedule that comes from code."""

    source: Literal["periodic", "beat_schedule"]
    fingerprint: str
    # Every version of the declaration, in the order that the store first saw them.
    seen: tuple[str, ...]
    retired_from: ScheduleState | None = None
    retired_at: datetime | None = None


class Journal(Struct, frozen=True):
    """What a rule leaves for the store to append, count and log. It is no part of the stored record."""

    closed: tuple[ClosedRun, ...] = ()
    history: tuple[ClosedRun, ...] = ()
    edits: tuple[Edit, ...] = ()
    # (queue, opened_at) of a run that reached a worker: evidence against runs sent before that.
    delivered: tuple[str, datetime] | None = None
    # (queue, when) of a run that was sent with a priority, which voids that evidence.
    prioritised: tuple[str, datetime] | None = None


class Record(Struct, frozen=True, array_like=True, gc=False):
    """A schedule with its open runs: the unit of compare-and-set."""

    call: Call
    next_due_at: datetime
    generation: str
    created_at: datetime
    created_by: str
    cadence: AnyCadence | None = None
    policy: Policy = Policy()
    # Identifies the call as it was defined, before any run steered it.
    digest: bytes = b""
    serial: int = 0
    runs: tuple[OpenRun, ...] = ()
    run_count: int = 0
    state: ScheduleState = "active"
    last_run: ClosedRun | None = None
    declared: Declared | None = None
    failure_count: int = 0
    attempt: int = 0
    last_error: str | None = None
    note: str | None = None
    # Until the first edit there is no log of changes: the creation is read from this record.
    has_edits: bool = False
    # Runs lately given up as lost, in case their retry, or the answer to their start, was only late.
    abandoned: tuple[OpenRun, ...] = ()
    # Stored empty: the first two are in the record's key.
    id: str = ""
    tenant: str | None = None
    journal: Journal | None = None
    # What format 2 adds, still encoded. Keys that this release does not know are written back as they were read.
    ext: dict[str, Raw] | None = None

    @property
    def is_periodic(self) -> bool:
        """Whether ``@periodic`` declares it."""
        return self.declared is not None and self.declared.source == "periodic"

    @property
    def is_retired(self) -> bool:
        """Whether it came from code that no live beat has any more."""
        return self.declared is not None and self.declared.retired_from is not None


class Act(Struct, frozen=True):
    """Who changes a schedule and when. ``token`` is random, for whatever must never repeat."""

    now: datetime
    by: str
    token: str
    # The days of the calendar that a tenant knows by a name, for placing a schedule with ``skip``.
    days_of: Callable[[str | None, str], Days | None] = lambda tenant, name: None
    # What is stored beside a record. It changes only when the record does, so the record's compare-and-set covers it.
    body_of: Callable[[str | None, Call], bytes] = lambda tenant, call: call.body
    history_of: Callable[[Record], Sequence[ClosedRun]] = lambda record: ()
    # Raises `InvalidSchedule` if this process knows the call's task, and the arguments don't fit it.
    check_call: Callable[[Call], None] = lambda call: None
