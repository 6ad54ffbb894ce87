"""Finding the declaration in code that already fires an entry of another scheduler."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from celery_txsched.client.payload import decode_payload
from celery_txsched.importers.entry import Entry
from celery_txsched.rules.cadence import AnyCadence, Cadence, Delay, Every, next_occurrence, same_cadence
from celery_txsched.rules.cron.expression import parsed
from celery_txsched.rules.deploys import Declaration

_DAYS_COMPARED = 400


class Twins:
    def __init__(self, declarations: Mapping[str, Declaration], now: datetime) -> None:
        self._declarations, self._now = declarations, now
        self._by_task: dict[str, list[Declaration]] = defaultdict(list)
        for declaration in declarations.values():
            self._by_task[declaration.definition.call.task].append(declaration)

    def of(self, entry: Entry) -> Declaration | None:
        """The declaration with its name, or else one with its task, arguments and cadence."""
        named = self._declarations.get(entry.name)
        if named is not None and _stands_for(named, entry):
            return named
        candidates = self._by_task.get(entry.task, ()) if isinstance(entry.task, str) else ()
        return next((each for each in candidates if self.are_alike(each, entry)), None)

    def are_alike(self, declaration: Declaration, entry: Entry) -> bool:
        if entry.timing is None or entry.timing.is_over or not _has_same_call(declaration, entry):
            return False
        return _fire_alike(declaration.definition.cadence, entry.timing.cadence, self._now)


def lacks(declaration: Declaration, entry: Entry) -> list[str]:
    """What the entry sets, and the declaration does not."""
    declared = decode_payload(declaration.definition.call.body)[2]
    if declared is None or not isinstance(entry.options, dict):
        return []
    names = [name for name, value in entry.options.items() if value != declared.get(name)]
    # django-celery-beat adds this header to every entry.
    with_name = {**(declared.get("headers") or {}), "periodic_task_name": entry.name}
    if "headers" in names and entry.options["headers"] == with_name:
        names.remove("headers")
    has_end = entry.timing is not None and entry.timing.end_at is not None
    return [*names, "end"] if has_end and declaration.definition.policy.end_at is None else names


def _stands_for(declaration: Declaration, entry: Entry) -> bool:
    # The source, too, lets beat_schedule overwrite the entry of that name whenever it starts.
    if declaration.source == "beat_schedule" or entry.is_from_code:
        return True
    is_one_shot = entry.timing is not None and entry.timing.cadence is None
    return not is_one_shot and _has_same_call(declaration, entry)


def _has_same_call(declaration: Declaration, entry: Entry) -> bool:
    call = declaration.definition.call
    args, kwargs, _ = decode_payload(call.body)
    own_args = list(entry.args) if isinstance(entry.args, tuple) else entry.args or []
    return bool(call.task == entry.task and args == own_args and kwargs == entry.kwargs)


def _fire_alike(declared: AnyCadence | None, own: AnyCadence | None, now: datetime) -> bool:
    if isinstance(declared, Every | Delay) and isinstance(own, Every):
        return declared.period == own.period
    if not (isinstance(declared, Cadence) and isinstance(own, Cadence)):
        return False
    if same_cadence(declared, own):
        return True
    # One cadence has many spellings: compare the times of day, and then the days.
    one, other = parsed(declared.expression, declared.dialect), parsed(own.expression, own.dialect)
    if (one.seconds, one.minutes, one.hours) != (other.seconds, other.minutes, other.hours):
        return False
    days = (now + timedelta(days=count) for count in range(_DAYS_COMPARED))
    try:
        return all(next_occurrence(declared, day) == next_occurrence(own, day) for day in days)
    except ValueError:  # One of them comes to an end.
        return False
