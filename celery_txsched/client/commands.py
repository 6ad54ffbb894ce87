"""The changes that `Schedules` and its batches share, checked and ready to be applied."""

from __future__ import annotations

import os
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from celery import Celery
from msgspec import Struct

from celery_txsched.client.definitions import about, cadence_for, definition_for
from celery_txsched.client.ids import checked_id, known_id
from celery_txsched.client.reading import view_of
from celery_txsched.client.targets import resolve_target
from celery_txsched.client.views import Receipt
from celery_txsched.errors import InvalidSchedule
from celery_txsched.rules import control
from celery_txsched.rules.defining import Outcome, define_once, define_recurring
from celery_txsched.rules.keywords import one_of
from celery_txsched.rules.record import Act, Record
from celery_txsched.rules.times import as_duration, as_instant
from celery_txsched.store.store import Store
from celery_txsched.store.update import update_many


class Command(Struct, frozen=True):
    """A rule for one record."""

    schedule_id: str
    rule: Callable[[Record | None, Act], tuple[Record | None, Any]]
    # The rule's result is an outcome, to be returned in a receipt.
    is_placing: bool = False
    size: int = 0


class Placed(Struct, frozen=True, gc=False):
    """The makings of a `Receipt`. Most receipts of a batch are never looked at."""

    outcome: Outcome
    record: Record


def new_token() -> str:
    return urlsafe_b64encode(os.urandom(9)).decode()


def execute(store: Store, tenant: str | None, commands: Sequence[Command], by: str) -> list[Any]:
    """For each command, its result or its exception. No id may be given twice."""
    token = new_token()

    def rule(n: int, record: Record | None, now: datetime) -> tuple[Record | None, Any]:
        command = commands[n]
        record, result = command.rule(record, Act(now, by, token))
        return record, Placed(result, record) if command.is_placing and record else result

    results: list[Any] = []
    applied = update_many(store, tenant, [command.schedule_id for command in commands], rule)
    for command, result in zip(commands, applied.results, strict=True):
        if isinstance(result, InvalidSchedule):
            result = about(command.schedule_id, result)
        elif isinstance(result, Placed) and result.record.call.blob:
            result = answer(store, result)  # Its arguments are in Redis, and may not be for long.
        results.append(result)
    return results


def answer(store: Store, result: Any) -> Any:
    """One of the results of `execute`, as the caller gets it."""
    if isinstance(result, Exception):
        raise result
    return Receipt(result.outcome, view_of(store, result.record)) if isinstance(result, Placed) else result


def once(
    app: Celery,
    store: Store,
    tenant: str | None,
    given_id: object,
    what: object,
    when: tuple[object, object],
    conflicts: tuple[object, object],
    policy: Mapping[str, Any],
) -> Command:
    schedule_id, (at, after) = checked_id(given_id), when
    try:
        target = resolve_target(app, what)
        definition = definition_for(schedule_id, tenant, target, None, policy, store.settings.max_payload)
        if (at is None) == (after is None):
            raise InvalidSchedule("give exactly one of at= and after=.")
        due = as_instant(at, "at") if after is None else as_duration(after, "after", allow_negative=True)
        replace_pending = one_of(conflicts[0], "if_pending", ("replace", "keep")) == "replace"
        replace_spent = one_of(conflicts[1], "if_spent", ("keep", "replace")) == "replace"
    except InvalidSchedule as error:
        raise about(schedule_id, error) from None

    def rule(record: Record | None, act: Act) -> tuple[Record, Any]:
        due_at = due if isinstance(due, datetime) else act.now + due
        return define_once(
            record, definition, due_at, act, replace_pending=replace_pending, replace_spent=replace_spent
        )

    return Command(schedule_id, rule, True, len(definition.call.body))


def recurring(
    app: Celery,
    store: Store,
    tenant: str | None,
    given_id: object,
    what: object,
    cadence: tuple[object, object, object, object],
    policy: Mapping[str, Any],
) -> Command:
    schedule_id = checked_id(given_id)
    try:
        target, limit = resolve_target(app, what), store.settings.max_payload
        definition = definition_for(schedule_id, tenant, target, cadence_for(app, *cadence), policy, limit)
    except InvalidSchedule as error:
        raise about(schedule_id, error) from None
    size = len(definition.call.body)
    return Command(schedule_id, lambda record, act: define_recurring(record, definition, act), True, size)


def cancel(given_id: object, *, if_child_of: str | None = None) -> Command:
    def rule(record: Record | None, act: Act) -> tuple[Record | None, bool]:
        if record is None or (if_child_of is not None and if_child_of not in record.policy.parents):
            return record, False
        return control.cancel(record, act)

    return Command(known_id(given_id), rule)
