"""How what some code declares differs from what is stored."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict

from celery_txsched.client.payload import decode_payload
from celery_txsched.declare.code import Code
from celery_txsched.rules.cadence import AnyCadence, same_cadence
from celery_txsched.rules.defining import Definition
from celery_txsched.rules.deploys import Declaration
from celery_txsched.rules.record import Record
from celery_txsched.rules.schedule import settled
from celery_txsched.store import queries
from celery_txsched.store.codec import NewerFormat, UnreadableRecord
from celery_txsched.store.keys import DECLARED_LABEL, address_of
from celery_txsched.store.store import Store

_CONFLICT = "A schedule placed at run time has this id, so the declaration would be refused. Cancel it, or rename one."
_REPLACES = "It takes the place of a settled schedule that was placed at run time."
_RETIRED = "It retires once no live beat declares it."


class Difference(NamedTuple):
    action: Literal["add", "change", "restore", "retire", "conflict"]
    id: str
    task: str
    cadence: AnyCadence | None
    # (stored, declared) for each part that differs.
    fields: dict[str, tuple[Any, Any]]
    note: str | None = None


def differences(store: Store, code: Code) -> list[Difference]:
    """By id. It reads only declared schedules, and writes nothing."""
    partition, ids = store.namespace.partition_of(None), list(code.declarations)
    found: list[Difference] = []
    for start in range(0, len(ids), queries.PAGE_SIZE):
        some = ids[start : start + queries.PAGE_SIZE]
        snapshots = store.read(partition, [address_of(None, each) for each in some]).snapshots
        for schedule_id, snapshot in zip(some, snapshots, strict=True):
            if isinstance(snapshot.problem, NewerFormat):
                raise snapshot.problem
            found += _compared(store, snapshot.record, code.declarations[schedule_id])
    for page in queries.address_pages(store, [partition], [DECLARED_LABEL]):
        for record in queries.records_at(store, page):
            if record.id not in code.declarations:
                found.append(Difference("retire", record.id, record.call.task, record.cadence, {}, _RETIRED))
    return sorted(found, key=lambda each: each.id)


def _compared(store: Store, record: Record | None, declaration: Declaration) -> Iterator[Difference]:
    definition = declaration.definition
    what = definition.id, definition.call.task, definition.cadence
    if record is None:
        yield Difference("add", *what, {})
    elif record.declared is None and settled(record):
        yield Difference("add", *what, {}, _REPLACES)
    elif record.declared is None:
        yield Difference("conflict", *what, {}, _CONFLICT)
    elif record.declared.fingerprint != declaration.fingerprint:
        fields = _fields(store, record, definition)
        if record.declared.source != declaration.source:
            fields["source"] = record.declared.source, declaration.source
        state = record.declared.retired_from or record.state
        notes = [] if fields else ["What only beat's code can evaluate has changed."]
        notes += {"active": [], "paused": ["It stays paused."]}.get(state, [f"It was {state}, and starts again."])
        yield Difference(
            "restore" if record.declared.retired_from else "change", *what, fields, " ".join(notes) or None
        )
    elif record.declared.retired_from is not None:
        yield Difference("restore", *what, {}, f"It was retired, and is {record.declared.retired_from} again.")


def _fields(store: Store, record: Record, definition: Definition) -> dict[str, tuple[Any, Any]]:
    old: dict[str, Any] = {"task": record.call.task, **asdict(record.policy)}
    new: dict[str, Any] = {"task": definition.call.task, **asdict(definition.policy)}
    # With an equal digest, arguments that differ were chosen by a run, and stay.
    if record.digest != definition.digest:
        with suppress(UnreadableRecord, ValueError):
            stored = decode_payload(store.body_of(store.namespace.partition_of(None), record.call))
            for name, *values in zip(
                ("args", "kwargs", "options"), stored, decode_payload(definition.call.body), strict=True
            ):
                old[name], new[name] = values
    fields = (
        {} if same_cadence(record.cadence, definition.cadence) else {"cadence": (record.cadence, definition.cadence)}
    )
    return fields | {name: (old[name], new[name]) for name in new if old[name] != new[name]}
