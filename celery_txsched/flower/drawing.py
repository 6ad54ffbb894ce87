"""Where the parts of the timeline go, in percent of its width and height."""

from __future__ import annotations

import math
from datetime import datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from celery_txsched.flower.timeline import BAR, SPAN, STEP, Lane, Timeline

_LOWEST_BAR = 8


class Bar(NamedTuple):
    start: datetime
    due: int
    height: int


class Mark(NamedTuple):
    """One run, or a stretch in which runs are too close to tell apart."""

    first: datetime
    last: datetime
    left: float
    width: float


def bars(timeline: Timeline) -> list[Bar]:
    # By square root, so that one burst does not flatten the rest of the day.
    scale = (100 - _LOWEST_BAR) / math.sqrt(max(*timeline.due, 1))
    return [
        Bar(timeline.start + n * BAR, due, due and round(_LOWEST_BAR + scale * math.sqrt(due)))
        for n, due in enumerate(timeline.due)
    ]


def marks(timeline: Timeline, lane: Lane) -> list[Mark]:
    stretches: list[list[datetime]] = []
    for time in lane.times:
        if stretches and max(time, timeline.start) - max(stretches[-1][1], timeline.start) < 1.5 * STEP:
            stretches[-1][1] = time
        else:
            stretches.append([time, time])
    return [
        Mark(first, last, _place(timeline, first), round(_place(timeline, last) - _place(timeline, first), 2))
        for first, last in stretches
    ]


def hours(timeline: Timeline, zone: tzinfo) -> list[tuple[float, datetime]]:
    """Every third hour on that zone's clock, with its place."""
    hour = timeline.start.astimezone(zone).replace(minute=0, second=0, microsecond=0).astimezone(timezone.utc)
    moments = [(hour + timedelta(hours=n)).astimezone(zone) for n in range(1, 25)]
    return [(_place(timeline, moment), moment) for moment in moments if moment.hour % 3 == 0]


def _place(timeline: Timeline, moment: datetime) -> float:
    return round(max((moment - timeline.start) / SPAN, 0) * 100, 2)
