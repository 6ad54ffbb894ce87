"""From a record to its line in an export."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import convert
from msgspec.structs import asdict

from celery_txsched.client.definitions import digest_of
from celery_txsched.client.describe import seconds_of, unusual
from celery_txsched.importers import lines
from celery_txsched.rules.cadence import Cadence, Custom, Every
from celery_txsched.rules.record import Call, ClosedRun, Edit, OpenRun, Policy, Record


def line_of(
    record: Record,
    history: Sequence[ClosedRun],
    edits: Sequence[Edit],
    body_of: Callable[[Call], bytes],
    stale_after: timedelta,
) -> lines.ScheduleLine:
    call = Call(record.call.task, body_of(record.call))
    open_runs = [_open_run(run, record.call, body_of, stale_after) for run in record.runs]
    return lines.ScheduleLine(
        id=record.id,
        tenant=record.tenant,
        state=record.state,
        note=record.note,
        **_timing(record),
        **_call(call),
        policy=_policy(record.policy),
        generation=record.generation,
        created_at=record.created_at,
        created_by=record.created_by,
        run_count=record.run_count,
        failure_count=record.failure_count,
        attempt=record.attempt,
        last_error=record.last_error,
        serial=record.serial,
        steered=_steered(record, call),
        declared=convert(record.declared, lines.DeclaredLine | None, from_attributes=True),
        open_runs=open_runs,
        last_run=convert(record.last_run, lines.RunLine | None, from_attributes=True),
        history=convert(history, list[lines.RunLine], from_attributes=True),
        changes=convert(edits, list[lines.ChangeLine], from_attributes=True) if record.has_edits else None,
    )


def _timing(record: Record) -> dict[str, Any]:
    cadence = record.cadence
    if cadence is None:
        return {"at": record.next_due_at}
    due = {"next_due_at": record.next_due_at, "next_due_for": lines.cadence_text(cadence)}
    if isinstance(cadence, Cadence):
        return {"cron": cadence.expression, "time_zone": cadence.time_zone, "dialect": cadence.dialect, **due}
    if isinstance(cadence, Every):
        return {"every": seconds_of(cadence.period), "anchor": cadence.anchor, **due}
    if isinstance(cadence, Custom):
        return {"custom": lines.CustomLine(cadence.description, cadence.last_run_at, cadence.ask_at), **due}
    return {"delay": seconds_of(cadence.period), **due}


def _call(call: Call) -> dict[str, Any]:
    # Plain JSON, so that kombu's markers for dates and the like pass through as they are.
    parts = dict(zip(lines.PARTS, json.loads(call.body), strict=True))
    given = {name: part for name, part in parts.items() if part is not None}
    return {"task": call.task, **given, "in_code": [name for name in parts if name not in given]}


def _policy(policy: Policy) -> dict[str, Any]:
    return {
        name: seconds_of(value) if isinstance(value, timedelta) else value
        for name, value in unusual(asdict(policy)).items()
    }


def _steered(record: Record, call: Call) -> lines.SteeredLine | None:
    if record.cadence is None or (current := digest_of(call)) == record.digest:
        return None
    return lines.SteeredLine(record.digest.hex(), current.hex())


def _open_run(run: OpenRun, usual: Call, body_of: Callable[[Call], bytes], stale_after: timedelta) -> lines.OpenRunLine:
    own_call = None if run.call is None or run.call == usual else Call(run.call.task, body_of(run.call))
    return lines.OpenRunLine(
        key=run.key,
        serial=run.serial,
        status="held" if run.phase == "held" else "running" if run.phase == "running" else "queued",
        due_at=run.due_at,
        opened_at=run.opened_at,
        node=run.node,
        current_at=run.mark,
        not_before=_not_before(run, stale_after),
        sent_at=run.sent_at,
        start_by=run.start_by,
        expires_at=run.expires_at,
        started_at=run.started_at,
        worker=run.worker,
        delivery=run.holder,
        retries=None if run.step is None else run.step[1],
        replacements=0 if run.step is None else run.step[0],
        acks_late=run.acks_late,
        error=run.error,
        refusals=run.refusals,
        crashes=run.crashes,
        role=run.role,
        cancelled=run.final,
        resendable=run.resendable,
        call=None if own_call is None else lines.CallLine(**_call(own_call)),
    )


def _not_before(run: OpenRun, stale_after: timedelta) -> datetime | None:
    """The end of its backoff, its countdown or its wait for Celery's retry."""
    if run.phase == "sent" and run.stale_at is not None:
        return run.stale_at - stale_after
    return run.look_at if run.phase == "unsent" else None
