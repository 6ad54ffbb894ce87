"""Values as the templates print them."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import asdict

from celery_txsched.client.describe import duration_in_words
from celery_txsched.client.views import Run, Schedule
from celery_txsched.rules.record import Policy

_LONGEST_VALUE = 4000
_DEFAULT_POLICY = asdict(Policy())


def local(moment: datetime, zone: tzinfo | str, pattern: str = "%a %d %b %Y, %H:%M:%S %Z") -> str:
    try:
        return moment.astimezone(ZoneInfo(zone) if isinstance(zone, str) else zone).strftime(pattern)
    except (OverflowError, KeyError):  # The last day of the year 9999, or a zone newer than this host's data.
        return moment.astimezone(timezone.utc).strftime(pattern)


def near(moment: datetime, zone: tzinfo | str, now: datetime) -> str:
    """With as much of the date as it takes to tell which day is meant."""
    distance = abs(moment - now)
    if distance < timedelta(days=6):
        return local(moment, zone, "%a %H:%M:%S %Z" if moment.second else "%a %H:%M %Z")
    return local(moment, zone, "%d %b %Y, %H:%M %Z")


def took(run: Run, now: datetime) -> str | None:
    if run.started_at is None or (run.finished_at is None and run.status != "running"):
        return None
    return duration_in_words(max((run.finished_at or now) - run.started_at, timedelta()))


def summary(run: Run, zone: tzinfo | str, now: datetime) -> str:
    parts = [run.status.capitalize(), f"due {near(run.due_at, zone, now)}", took(run, now), run.error]
    return " · ".join(filter(None, parts))


def shortened(value: Any) -> str:
    text = repr(value)
    rest = len(text) - _LONGEST_VALUE
    return text if rest <= 0 else f"{text[:_LONGEST_VALUE]}… and {rest:,} more characters"


def options(schedule: Schedule) -> str:
    return shortened({name: value for name, value in schedule.options.items() if not name.endswith("argsrepr")})


def policy(schedule: Schedule, zone: tzinfo | str) -> list[tuple[str, str]]:
    """The overlap, and whatever else is not at its default."""
    return [
        (name, _setting(value, zone))
        for name, value in schedule.policy.items()
        if name == "overlap" or value != _DEFAULT_POLICY[name]
    ]


def _setting(value: object, zone: tzinfo | str) -> str:
    if isinstance(value, timedelta):
        return duration_in_words(value)
    if isinstance(value, datetime):
        return local(value, zone)
    return ", ".join(value) if isinstance(value, tuple) else str(value)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
