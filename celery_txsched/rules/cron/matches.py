"""The next occurrence of an expression in a zone, memoised: a burst asks the same thing many times."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

from celery_txsched.errors import CadenceError
from celery_txsched.rules.cron.clock_changes import next_instant
from celery_txsched.rules.cron.expression import Dialect, parsed
from celery_txsched.rules.cron.wall_clock import WallClock
from celery_txsched.rules.times import shown
from celery_txsched.rules.zones import canonical_zone

_BEFORE_1970 = datetime(1970, 1, 1, tzinfo=timezone.utc) - timedelta(seconds=1)

_wall_clock = lru_cache(maxsize=1024)(WallClock)


class _Series:
    """The occurrences of one expression in one zone."""

    def __init__(self, expression: str, time_zone: str, dialect: Dialect) -> None:
        pattern = parsed(expression, dialect)
        self.zone = _loaded(canonical_zone(time_zone))
        self.clock = _wall_clock(pattern)
        self.follows_real_time = pattern.follows_real_time
        # The latest question and its answer, which holds for all times between the two.
        # One tuple, so that no thread sees half of an update.
        self.latest = (_BEFORE_1970, _BEFORE_1970)


_series = lru_cache(maxsize=8192)(_Series)


def next_match(expression: str, time_zone: str, dialect: Dialect, after: datetime) -> datetime:
    """The first occurrence strictly after `after`, in UTC. Raises only `CadenceError`."""
    try:
        series = _series(expression, time_zone, dialect)
    except TypeError:  # unhashable, so not text: let the checks say which argument
        series = _Series(expression, time_zone, dialect)
    asked, answer = series.latest
    try:
        if asked <= after < answer:
            return answer
    except TypeError:
        pass  # not an aware datetime, which is refused next
    asked = _whole_second(after)
    found = _searched(series, asked)
    if found is None:
        raise CadenceError(
            "exhausted",
            f"The cron expression {shown(expression)} has no occurrence in {series.zone.key} after "
            f"{after.isoformat()}: its years are over, or it names a date or time that never comes. "
            "Check its day, month and year.",
        )
    series.latest = (asked, found)
    return found


@lru_cache(maxsize=4096)
def _searched(series: _Series, after: datetime) -> datetime | None:
    try:
        return next_instant(series.clock, series.zone, after, follows_real_time=series.follows_real_time)
    except OverflowError:  # past the year 9999
        return None


def _whole_second(after: object) -> datetime:
    if not isinstance(after, datetime) or after.utcoffset() is None:
        raise CadenceError("invalid", f"after={shown(after)} is not a time with a time zone. Give an aware datetime.")
    try:
        return max(after.astimezone(timezone.utc), _BEFORE_1970).replace(microsecond=0)
    except OverflowError:
        return _BEFORE_1970 if after.year == 1 else datetime.max.replace(microsecond=0, tzinfo=timezone.utc)


def _loaded(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, OSError, ValueError) as error:
        raise CadenceError("invalid", f"The time zone {name!r} can't be loaded ({error}). Reinstall tzdata.") from error
