"""A ``beat_schedule`` entry as a declaration that sends what stock beat sends."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry
from celery.schedules import crontab, maybe_schedule, schedule

from celery_txsched.celery_compat import zone_name
from celery_txsched.client.definitions import about, digest_of
from celery_txsched.client.ids import known_id
from celery_txsched.client.payload import encode_payload, survives_json
from celery_txsched.declare.fingerprint import declaration_of, described, short_hash
from celery_txsched.errors import CadenceError, InvalidSchedule
from celery_txsched.rules.cadence import AnyCadence, Cadence, Custom, Every, next_occurrence
from celery_txsched.rules.cron import celery_expression
from celery_txsched.rules.defining import Definition
from celery_txsched.rules.deploys import Declaration
from celery_txsched.rules.instants import EPOCH, NO_TIME
from celery_txsched.rules.record import Call, Policy
from celery_txsched.rules.runs import brief
from celery_txsched.rules.times import as_duration, as_instant, shown
from celery_txsched.rules.zones import canonical_zone

_KEYS = ("task", "schedule", "args", "kwargs", "options", "relative", "last_run_at", "total_run_count")
# A cron slot has passed by a moment when beat gets to it, even with a starting deadline of zero.
_LEAST_DEADLINE = timedelta(seconds=1)


def entry_for(app: Celery, name: str, given: Any, entry_class: type[ScheduleEntry]) -> ScheduleEntry:
    """Celery's entry for one item of ``beat_schedule``. Its ``last_run_at`` is None unless the item set it."""
    if isinstance(given, ScheduleEntry):
        given.app, given.name = app, name
        given.schedule = maybe_schedule(given.schedule, app=app)
        return given
    try:
        if not isinstance(given, Mapping):
            raise InvalidSchedule(f"the entry is {shown(given)}. Give a dict with 'task' and 'schedule'.")
        if not isinstance(given.get("schedule"), int | float | timedelta) and not hasattr(
            given.get("schedule"), "is_due"
        ):
            raise InvalidSchedule(
                f"its 'schedule' is {shown(given.get('schedule'))}. Give seconds, a timedelta or a crontab(); "
                "for cron text, use @periodic(cron=...)."
            )
        # Given a time, Celery does not ask the schedule for one, which a custom class may not know.
        entry = entry_class(**{**given, "name": name, "app": app, "last_run_at": EPOCH})
    except InvalidSchedule as error:
        raise about(name, error) from None
    except (ValueError, OverflowError):
        raise about(
            name, InvalidSchedule(f"its 'schedule', {shown(given['schedule'])}, is no length of time.")
        ) from None
    except TypeError as error:
        raise about(name, InvalidSchedule(f"{error}. An entry's keys are {', '.join(_KEYS)}.")) from None
    entry.last_run_at = given.get("last_run_at")
    return entry


def declaration_for(app: Celery, entry: ScheduleEntry, limit: int) -> Declaration:
    name = known_id(str(entry.name))
    try:
        if not isinstance(entry.task, str) or not entry.task:
            raise InvalidSchedule(f"its 'task' is {shown(entry.task)}. Give the task's name.")
        cadence = _cadence(entry.schedule)
        call, unstored = _call(entry, limit)
        deadline = getattr(app.conf, "beat_cron_starting_deadline", None) if isinstance(cadence, Cadence) else None
        grace = None if deadline is None else max(timedelta(seconds=deadline), _LEAST_DEADLINE)
        last_run_at = None
        if not isinstance(entry.last_run_at, datetime | None):
            raise InvalidSchedule(f"its 'last_run_at' is {shown(entry.last_run_at)}. Give a datetime.")
        if entry.last_run_at is not None and not isinstance(cadence, Custom):
            last_run_at = as_instant(entry.schedule.maybe_make_aware(entry.last_run_at), "last_run_at")
    except InvalidSchedule as error:
        raise about(name, error) from None
    policy = Policy(overlap="allow", grace=grace)
    definition = Definition(name, None, call, policy, cadence, digest_of(call), last_run_at=last_run_at)
    return declaration_of(definition, "beat_schedule", unstored)


def _call(entry: ScheduleEntry, limit: int) -> tuple[Call, str]:
    """What JSON can't return unchanged is left out, for a beat with this declaration to fill in."""
    if not isinstance(entry.kwargs, Mapping) or not isinstance(entry.options, Mapping):
        raise InvalidSchedule("its 'kwargs' and 'options' must be dicts.")
    if not isinstance(entry.options.get("headers"), Mapping | None):
        raise InvalidSchedule(f"its option 'headers' is {shown(entry.options['headers'])}. Give a dict.")
    try:
        parts: list[Any] = [list(entry.args or ()), dict(entry.kwargs), dict(entry.options)]
    except TypeError:
        raise InvalidSchedule(f"its 'args' is {shown(entry.args)}. Give a tuple, such as (1,).") from None
    args, kwargs, options = stored = [part if survives_json(part) else None for part in parts]
    try:
        body = encode_payload(args, kwargs, options, limit=limit)
    except InvalidSchedule:
        stored, body = [None] * 3, encode_payload(None, None, None, limit=1024)
    if None not in stored:
        return Call(entry.task, body), ""
    return Call(entry.task, body, by_reference=True), described(parts)


def _cadence(given: Any) -> AnyCadence:
    if type(given) is schedule and given.nowfun is None and not given.relative and given.run_every > NO_TIME:
        return Every(as_duration(given.run_every, "schedule"), EPOCH)
    if type(given) is crontab and given.nowfun is None and (zone := _iana_zone(given.tz)) is not None:
        fields = given.minute, given.hour, given.day_of_month, given.month_of_year, given.day_of_week
        cadence = Cadence(celery_expression(*fields), zone, "celery")
        next_occurrence(cadence, EPOCH)
        return cadence
    # Its settings count towards its identity, but are not shown: they could be anything.
    settings = {
        name: value
        for name, value in getattr(given, "__dict__", {}).items()
        if (isinstance(value, str | int | float | timedelta) or name == "nowfun") and not name.startswith("_")
    }
    return Custom(f"{brief(described(given))} #{short_hash(ascii(described(settings)).encode())[:6]}")


def _iana_zone(tz: Any) -> str | None:
    try:
        return canonical_zone(zone_name(tz))
    except CadenceError:
        return None
