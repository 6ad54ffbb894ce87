"""RedBeat's ``rrule`` as a one-shot, a fixed rate or cron. Its times have a fixed offset, and no zone."""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import islice, pairwise
from typing import Any

from celery_txsched.errors import InvalidSchedule
from celery_txsched.importers.entry import DECLARE_IT, Timing
from celery_txsched.rules.cadence import Cadence, Every, next_occurrence
from celery_txsched.rules.times import as_duration, ceil_ms

_YEARLY, _MONTHLY, _WEEKLY, _DAILY, _HOURLY, _MINUTELY, _SECONDLY = range(7)
_SECONDS = {_WEEKLY: 604_800, _DAILY: 86_400, _HOURLY: 3600, _MINUTELY: 60, _SECONDLY: 1}
_IN_CRON = ("bymonth", "bymonthday", "byweekday", "byhour", "byminute", "bysecond")
_NOT_IN_CRON = ("bysetpos", "byyearday", "byeaster", "byweekno")
# For offsets that Etc/GMT lacks, by minutes: zones whose clocks don't change.
_ODD_ZONES = {270: "Asia/Kabul", 330: "Asia/Kolkata", 345: "Asia/Kathmandu", 570: "Australia/Darwin"}
_COMPARED = 30
_MOST_COUNTED = 100_000


def rrule_timing(rule: Any, last_run_at: datetime) -> Timing:
    coming = [ceil_ms(each) for each in islice(rule.rrule.xafter(last_run_at), _COMPARED)]
    if len(coming) < 2:
        return Timing(None, coming[0] if coming else ceil_ms(rule.dtstart), is_over=not coming)
    cadence: Cadence | Every
    if rule.freq in _SECONDS and all(getattr(rule, name) is None for name in (*_IN_CRON, *_NOT_IN_CRON)):
        cadence = Every(as_duration(_SECONDS[rule.freq] * rule.interval, "interval"), coming[0])
    else:
        cadence = Cadence(_expression(rule), _zone(rule.dtstart.utcoffset()), "celery")
    if any(next_occurrence(cadence, one) != following for one, following in pairwise(coming)):
        raise _no_equivalent("these dates")
    return Timing(cadence, coming[0], end_at=_end(rule))


def _end(rule: Any) -> datetime | None:
    if rule.count is None:
        return None if rule.until is None else ceil_ms(rule.until)
    if rule.count > _MOST_COUNTED:
        raise InvalidSchedule(f"Its rrule's count is over {_MOST_COUNTED:,}. Give it an until instead.")
    return ceil_ms(rule.rrule[-1])


def _expression(rule: Any) -> str:
    for name in _NOT_IN_CRON:
        if getattr(rule, name) is not None:
            raise _no_equivalent(name)
    start, names_a_day = rule.dtstart, rule.bymonthday is not None or rule.byweekday is not None
    stepped = {_SECONDLY: 60, _MINUTELY: 60, _HOURLY: 24, _MONTHLY: 12}.get(rule.freq, 1)
    if stepped % rule.interval:
        raise _no_equivalent(f"interval={rule.interval}")

    def field(given: Any, frequency: int, own: int, every: range, *, is_fixed: bool) -> str:
        """What an rrule leaves out is taken from its start, if its frequency is coarser than the field."""
        values = _listed(given) or ([own] if is_fixed else list(every))
        if rule.freq == frequency:
            values = [value for value in values if (value - own) % rule.interval == 0]
        return "*" if values == list(every) else ",".join("L" if value == -1 else str(value) for value in values)

    weekdays = [(getattr(day, "weekday", day) + 1) % 7 for day in _listed(rule.byweekday)]
    if any(day < -1 for day in _listed(rule.bymonthday)):
        raise _no_equivalent("a bymonthday below -1")
    fields = (
        field(rule.bysecond, _SECONDLY, start.second, range(60), is_fixed=rule.freq < _SECONDLY),
        field(rule.byminute, _MINUTELY, start.minute, range(60), is_fixed=rule.freq < _MINUTELY),
        field(rule.byhour, _HOURLY, start.hour, range(24), is_fixed=rule.freq < _HOURLY),
        field(rule.bymonthday, _DAILY, start.day, range(1, 32), is_fixed=rule.freq <= _MONTHLY and not names_a_day),
        field(rule.bymonth, _MONTHLY, start.month, range(1, 13), is_fixed=rule.freq == _YEARLY and not names_a_day),
        field(weekdays, _DAILY, start.isoweekday() % 7, range(7), is_fixed=rule.freq == _WEEKLY and not names_a_day),
    )
    return " ".join(fields[1:] if fields[0] == "0" else fields)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _zone(offset: timedelta) -> str:
    minutes = offset // timedelta(minutes=1)
    if minutes % 60 == 0:
        # The signs of these names are the reverse of the usual.
        return f"Etc/GMT{-minutes // 60:+d}" if minutes else "UTC"
    if minutes not in _ODD_ZONES:
        raise _no_equivalent(f"an offset of {minutes} minutes")
    return _ODD_ZONES[minutes]


def _no_equivalent(what: str) -> InvalidSchedule:
    return InvalidSchedule(f"Its rrule has {what}, which cron can't express. {DECLARE_IT}")
