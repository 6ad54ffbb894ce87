"""Values as the templates print them."""

from __future__ import annotations

from datetime import datetime, timedelta, tzinfo
from typing import Any

from celery_txsched.client.describe import duration_in_words, local_time, took, unusual
from celery_txsched.client.views import Run, Schedule

_LONGEST_VALUE = 4000


def local(moment: datetime, zone: tzinfo | str, pattern: str = "%a %d %b %Y, %H:%M:%S %Z") -> str:
    return local_time(moment, zone).strftime(pattern)


def near(moment: datetime, zone: tzinfo | str, now: datetime) -> str:
    """With as much of the date as it takes to tell which day is meant."""
    distance = abs(moment - now)
    if distance < timedelta(days=6):
        return local(moment, zone, "%a %H:%M:%S %Z" if moment.second else "%a %H:%M %Z")
    return local(moment, zone, "%d %b %Y, %H:%M %Z")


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
    listed = {"overlap", *unusual(schedule.policy)}
    return [(name, _setting(value, zone)) for name, value in schedule.policy.items() if name in listed]


def _setting(value: object, zone: tzinfo | str) -> str:
    if isinstance(value, timedelta):
        return duration_in_words(value)
    if isinstance(value, datetime):
        return local(value, zone)
    return ", ".join(value) if isinstance(value, tuple) else str(value)
