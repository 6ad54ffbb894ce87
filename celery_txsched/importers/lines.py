"""The lines of an export. People keep these files for good: only ever add a key, with a default."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from celery_txsched.client.describe import seconds_of
from celery_txsched.rules.cadence import AnyCadence, Cadence, Delay, Every

EXPORT_FORMAT = 1
FORMAT_KEY = "txsched_export"
PARTS = ("args", "kwargs", "options")

Count = Annotated[int, Meta(ge=0, le=2**53)]
Digest = Annotated[str, Meta(pattern="^([0-9a-f]{2})*$")]
State = Literal["active", "paused", "cancelled", "finished"]


class _Object(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class CallLine(_Object):
    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    options: dict[str, Any] = {}
    in_code: list[Literal["args", "kwargs", "options"]] = []


class OpenRunLine(_Object):
    key: str
    serial: Count
    status: Literal["held", "queued", "running"]
    due_at: datetime
    opened_at: datetime
    node: str = ""
    current_at: datetime | None = None
    not_before: datetime | None = None
    sent_at: datetime | None = None
    start_by: datetime | None = None
    expires_at: datetime | None = None
    started_at: datetime | None = None
    worker: str | None = None
    delivery: str = ""
    retries: Count | None = None
    replacements: Count = 0
    acks_late: bool = False
    error: str | None = None
    refusals: Count = 0
    crashes: Count = 0
    role: Literal["scheduled", "superseded", "extra"] = "scheduled"
    cancelled: bool = False
    resendable: bool = True
    call: CallLine | None = None


class RunLine(_Object):
    key: str
    serial: Count
    status: Literal["succeeded", "failed", "lost", "skipped", "missed", "withdrawn", "expired"]
    due_at: datetime
    finished_at: datetime
    started_at: datetime | None = None
    worker: str | None = None
    error: str | None = None
    retries: Count = 0


class ChangeLine(_Object):
    action: Literal["created", "edited", "paused", "resumed", "cancelled"]
    at: datetime
    by: str
    note: str | None = None


class DeclaredLine(_Object):
    source: Literal["periodic", "beat_schedule"]
    fingerprint: str
    seen: tuple[str, ...]
    retired_from: State | None = None
    retired_at: datetime | None = None


class CustomLine(_Object):
    description: str
    last_run: str = ""
    ask_at: datetime | None = None


class SteeredLine(_Object):
    """Digests of the call as its author defined it, and as a run's `Next` left it."""

    defined: Digest
    current: Digest


class ScheduleLine(_Object):
    id: str
    task: str
    tenant: str | None = None
    state: State | None = None
    note: str | None = None
    at: datetime | None = None
    cron: str | None = None
    time_zone: str | None = None
    dialect: Literal["cron", "celery"] = "cron"
    every: int | float | None = None
    anchor: datetime | None = None
    delay: int | float | None = None
    custom: CustomLine | None = None
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    options: dict[str, Any] = {}
    in_code: list[Literal["args", "kwargs", "options"]] = []
    policy: dict[str, Any] = {}
    next_due_at: datetime | None = None
    # The cadence that next_due_at and anchor were worked out for. If someone edits it, they are stale.
    next_due_for: str | None = None
    generation: str | None = None
    created_at: datetime | None = None
    created_by: str | None = None
    run_count: Count = 0
    failure_count: Count = 0
    attempt: Count = 0
    last_error: str | None = None
    serial: Count = 0
    steered: SteeredLine | None = None
    declared: DeclaredLine | None = None
    open_runs: list[OpenRunLine] = []
    last_run: RunLine | None = None
    history: list[RunLine] = []
    changes: list[ChangeLine] | None = None


def cadence_text(cadence: AnyCadence) -> str:
    if isinstance(cadence, Cadence):
        return f"{cadence.dialect} {' '.join(cadence.expression.split())} {cadence.time_zone}"
    if isinstance(cadence, Every | Delay):
        return f"{'every' if isinstance(cadence, Every) else 'delay'} {seconds_of(cadence.period)}"
    return "custom"
