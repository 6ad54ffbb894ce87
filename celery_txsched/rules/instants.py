"""Instants as whole milliseconds, the unit of keys and indexes."""

from datetime import datetime, timedelta, timezone

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
MILLISECOND = timedelta(milliseconds=1)
NO_TIME = timedelta(0)


def to_ms(moment: datetime) -> int:
    """Milliseconds since 1970, rounded up."""
    return -((EPOCH - moment) // MILLISECOND)


def from_ms(milliseconds: int) -> datetime:
    return EPOCH + milliseconds * MILLISECOND
