"""``next``: a cadence in words, with its next times."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import click
from rich.table import Column

from celery_txsched.cadences.kinds import TYPED_KEYWORDS, AnyCadence, cadence_in
from celery_txsched.cadences.times import MILLISECOND, ceil_ms
from celery_txsched.cadences.zones import canonical_zone
from celery_txsched.celery_compat import zone_name
from celery_txsched.cli.common import (
    EVERY,
    TIME,
    current_app,
    current_store,
    json_option,
    say_warning,
    tenant_option,
    verb,
)
from celery_txsched.cli.terminal import print_json, print_table, say, table, text
from celery_txsched.errors import CadenceError
from celery_txsched.protocol.record import Act
from celery_txsched.protocol.skipping import with_days
from celery_txsched.service import wording
from celery_txsched.service.ids import checked_tenant

_SECOND = timedelta(seconds=1)
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=timezone.utc)


class _Slot(NamedTuple):
    at: datetime
    local: str
    # How far the zone's clocks have moved since the slot before.
    clock_change: timedelta
    note: str | None


@verb(
    "next",
    """
    next '0 9 * * MON-FRI'
    next '30 2 * * *' --time-zone Europe/Berlin \\
        --from 2027-03-26T00:00Z --count 4
    next --every '1 month' --start-at 2027-01-31T09:00Z
    next --rrule 'FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17'
    """,
)
@click.argument("words", metavar="[CRON]", nargs=-1)
@click.option("--cron", metavar="CRON", multiple=True, help="In place of the argument. May be repeated.")
@click.option("--every", **EVERY, help="A fixed rate, or steps such as '1 month'.")
@click.option("--rrule", metavar="RULE", help="An RFC 5545 rule.")
@click.option("--time-zone", metavar="ZONE", help="An IANA name. Default: the app's timezone.")
@click.option("--skip", metavar="CALENDAR", help="Skip this calendar's days.")
@click.option("--on-skip", type=click.Choice(["drop", "next", "previous"]), help="For such a day. Default: drop.")
@tenant_option
@click.option("--start-at", **TIME, help="As for add: the anchor, and no time before it.")
@click.option("--from", "start", **TIME, help="List the times after this one. Default: now.")
@click.option("--count", type=click.IntRange(1, 1000), default=10, metavar="N", help="How many. Default: 10.")
@json_option
def next_(
    words: tuple[str, ...],
    start_at: datetime | None,
    start: datetime | None,
    count: int,
    tenant: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Explain a cadence, and list its next times with the clock changes among them. Only --skip needs Redis."""
    now = ceil_ms(datetime.now(timezone.utc))
    cadence, first = _checked(words, keywords, start_at, start or now, checked_tenant(tenant))
    zone = cadence.zone or "UTC"
    for caution in cadence.cautions():
        say_warning(f"{caution.problem} {caution.fix}")
    slots, description = list(islice(_slots(cadence, start or now, first), count)), wording.cadence_in_words(cadence)
    if as_json:
        heading = {"expression": cadence.written, "time_zone": zone, "description": description}
        print_json({**heading, "times": wording.as_json(slots)})
        return
    say(text(description, "bold"), f" ({zone})")
    say()
    made = table(Column(no_wrap=True), Column(no_wrap=True), "")
    for slot in slots:
        local = f"{wording.local_time(slot.at, zone):%a} {wording.stamp(slot.at, zone)}"
        made.add_row(local, text(wording.relative_time(slot.at, now), "dim"), text(slot.note or "", "yellow"))
    print_table(made)
    if len(slots) < count:
        say("It has no times after these.")


def _checked(
    words: tuple[str, ...], keywords: dict[str, Any], start_at: datetime | None, after: datetime, tenant: str | None
) -> tuple[AnyCadence, datetime]:
    """The cadence as if it were placed at ``after``, and its first time."""
    keywords = {**keywords, "cron": [*([" ".join(words)] if words else []), *keywords["cron"]] or None}
    if sum(keywords.get(name) is not None for name in TYPED_KEYWORDS) != 1:
        raise click.UsageError("Give exactly one of a cron expression, --every and --rrule.")
    if keywords["time_zone"] is not None:
        canonical_zone(keywords["time_zone"])  # Its error needs none of the hints below.
    try:
        cadence = cadence_in(keywords, lambda: zone_name(current_app().timezone))
        cadence.check_start(start_at)
        if cadence.skipping is not None:
            cadence = with_days(cadence, tenant, Act(after, "", "", current_store().calendars.lookup()))
        if start_at is None:
            return cadence.starting(after)
        plain = cadence.plain.anchored(start_at)
        return cadence.placed(plain, plain.next_after(max(after, start_at - MILLISECOND)), after, is_chosen=False)
    except CadenceError as error:
        if len(words) > 1:
            hint = "Quote the expression, or the shell expands each *."
        elif words and "FREQ=" in words[0].upper():
            raise CadenceError(error.kind, "That is an RFC 5545 rule, not cron. Give it as --rrule.") from None
        elif words and words[0][:1].isalpha() and " " not in words[0]:
            hint = "For a schedule's next runs, use `txsched show`."
        else:
            raise
        raise CadenceError(error.kind, f"{error} {hint}") from None


def _slots(cadence: AnyCadence, after: datetime, at: datetime | None) -> Iterator[_Slot]:
    zone = ZoneInfo(cadence.zone or "UTC")
    while at is not None:
        local = at.astimezone(zone)
        shift = (local.utcoffset() or timedelta()) - (after.astimezone(zone).utcoffset() or timedelta())
        yield _Slot(at, local.isoformat(), shift, " ".join(_notes(cadence, local, shift)) or None)
        after, at = at, cadence.next_until(at, _END_OF_TIME)


def _notes(cadence: AnyCadence, local: datetime, shift: timedelta) -> Iterator[str]:
    if (slot := cadence.moved_from(local.astimezone(timezone.utc))) is not None:
        yield f"Moved from {slot.astimezone(local.tzinfo):%a %Y-%m-%d}."
    if shift:
        yield f"Clocks went {'forward' if shift > timedelta() else 'back'} {wording.duration_in_words(abs(shift))}."
    just_before = (local.astimezone(timezone.utc) - _SECOND).astimezone(local.tzinfo)
    if just_before.utcoffset() != local.utcoffset() and not cadence.names(local.replace(tzinfo=None, fold=0)):
        yield "Its time was skipped, so it runs as the gap ends."
    if local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset():
        yield f"{'Second' if local.fold else 'First'} pass of a repeated time."
