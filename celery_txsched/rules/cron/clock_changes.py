"""From wall-clock matches to instants, by Debian cron's rules for clock changes.

Instants are compared in UTC only, because Python ignores `fold` within one zone.
"""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from celery_txsched.rules.cron.wall_clock import WallClock

_SECOND = timedelta(seconds=1)
# An expression can select nothing but the hour that is skipped each spring. A century of that is "never".
_MAX_CHANGES = 100


def next_instant(clock: WallClock, zone: ZoneInfo, after: datetime, *, follows_real_time: bool) -> datetime | None:
    """The first occurrence after `after`, which is a whole second in UTC."""
    wall = _wall(after, zone)
    first, second = _readings(wall, zone)
    if follows_real_time and after < second:
        # On the first pass of a repeated stretch: times that the clock has shown will come again.
        change = _change_between(first, second, zone)
        found = clock.next_after(wall)
        if found is not None and (instant := _readings(found, zone)[0]) < change:
            return instant
        after, wall = change - _SECOND, _wall(change, zone) - _SECOND

    for _ in range(_MAX_CHANGES):
        found = clock.next_after(wall)
        if found is None:
            break
        first, second = _readings(found, zone)
        if first > second:  # skipped
            change = _change_between(second, first, zone)
            if not follows_real_time:
                return change
            wall = _wall(change, zone) - _SECOND
        elif first > after:
            return first
        elif follows_real_time:
            return second
        else:  # It ran on the first pass: go on from the end of the repeated stretch.
            wall = _wall(_change_between(first, second, zone) - _SECOND, zone)
    return None


def _wall(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """A wall time by the old and the new offset: equal, ascending if repeated, descending if skipped."""
    return (
        wall.replace(tzinfo=zone, fold=0).astimezone(timezone.utc),
        wall.replace(tzinfo=zone, fold=1).astimezone(timezone.utc),
    )


def _change_between(early: datetime, late: datetime, zone: ZoneInfo) -> datetime:
    """The first second with the new offset. zoneinfo does not list its changes, so bisect."""
    old_offset = early.astimezone(zone).utcoffset()
    while late - early > _SECOND:
        middle = early + (late - early) // _SECOND // 2 * _SECOND
        if middle.astimezone(zone).utcoffset() == old_offset:
            early = middle
        else:
            late = middle
    return late
