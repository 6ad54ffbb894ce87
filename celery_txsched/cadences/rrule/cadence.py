"""``rrule=``: a rule's runs, with the dates that are added to them and taken out."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from celery_txsched.cadences import english
from celery_txsched.cadences.base import BaseCadence, Caution, Ended
from celery_txsched.cadences.rrule.expansion import DAY, Budget, Expansion, OutOfSteps, completed, second_of
from celery_txsched.cadences.rrule.parts import (
    HOURLY,
    MINUTELY,
    MONTHLY,
    SECONDLY,
    malformed,
    parts_of,
    read_stamp,
    refuse_what_the_rfc_forbids,
)
from celery_txsched.cadences.rrule.reading import Reading, read_object, read_text
from celery_txsched.cadences.rrule.series import Series, instant_at
from celery_txsched.cadences.rrule.words import rule_in_words
from celery_txsched.cadences.times import EPOCH, MILLISECOND, ceil_ms
from celery_txsched.cadences.wall_clock import SECOND, counting_from, instant_of, loaded_zone, wall_time, zone_cautions
from celery_txsched.cadences.zones import canonical_zone
from celery_txsched.errors import CadenceError, shown

# A step covers a day or more, so a search reaches at least 54 years. Most rules reach the year 9999.
_STEPS_TO_SEARCH = 20_000
# Spent once, as a rule with COUNT is placed.
_STEPS_TO_COUNT = 200_000
_RUNS_COMPARED = 100
_NEVER_COUNTED_OUT = "99991231"


class Recurrence(BaseCadence, frozen=True, tag="rrule"):
    """An RFC 5545 recurrence in an IANA zone. Its dates are in that standard's own text."""

    kind: ClassVar[str] = "rrule"
    keyword: ClassVar[str] = "rrule"
    feature: ClassVar[str] = "cadence:rrule"
    export_keys: ClassVar[Mapping[str, Any]] = {"rrule": str, "time_zone": str, "anchor": datetime}

    # Empty if it has only dates.
    rule: str
    time_zone: str
    dtstart: str = ""
    rdates: tuple[str, ...] = ()
    exdates: tuple[str, ...] = ()
    # None until it is placed. Then it is its DTSTART, else its ``start_at``, else the start of that day.
    anchor: datetime | None = None
    # The last run that COUNT allows. It is worked out with the anchor, so that no beat has to count.
    counted_until: str = ""
    # For a backfill, and never stored.
    reaches_back: bool = False

    @classmethod
    def from_keyword(cls, value: object, time_zone: object, default_zone: Callable[[], str]) -> Recurrence:
        zone = None if time_zone is None else canonical_zone(time_zone)
        if isinstance(value, str):
            reading = read_text(value, zone)
            if reading.parts is not None:
                refuse_what_the_rfc_forbids(reading.parts)
        else:
            from dateutil.rrule import rrule

            if not isinstance(value, rrule):
                fix = "Give text, such as 'FREQ=WEEKLY;BYDAY=TU', or one dateutil rrule."
                raise CadenceError("invalid", f"rrule is {shown(value)}. {fix}")
            reading = read_object(value, zone)
        return cls._of(reading, default_zone)

    @classmethod
    def from_export(cls, keys: Mapping[str, Any], default_zone: Callable[[], str]) -> Recurrence:
        """It may have come from a dateutil object, so it need not keep to the RFC."""
        zone = canonical_zone(keys["time_zone"]) if "time_zone" in keys else None
        return cls._of(read_text(keys["rrule"], zone), default_zone)

    @classmethod
    def _of(cls, reading: Reading, default_zone: Callable[[], str]) -> Recurrence:
        rule, zone = reading.parts.text() if reading.parts else "", reading.zone or canonical_zone(default_zone())
        cadence = cls(rule, zone, reading.dtstart, reading.rdates, reading.exdates)
        if rule and not reading.rdates and _matches_from_no_start(rule):
            raise cadence._never(EPOCH)
        return cadence

    def check_start(self, start_at: object) -> None:
        if "COUNT=" in self.rule and not self.dtstart and start_at is None:
            raise malformed("has COUNT, but nothing to count from. Give start_at, or a DTSTART line.")

    def starting(self, since: datetime, first: datetime | None = None) -> tuple[Recurrence, datetime]:
        placed = self._placed(since)
        due_at = placed.next_after(since)
        return placed, first or due_at

    def _placed(self, now: datetime) -> Recurrence:
        if self.anchor is not None:
            return self
        zone = loaded_zone(self.time_zone)
        midnight = wall_time(now, zone).replace(hour=0, minute=0, second=0, microsecond=0)
        anchor = instant_of(midnight, zone)
        # A midnight that is skipped would lend the rule its 01:00. The moment before it rounds up to 00:00.
        return self.anchored(anchor if wall_time(anchor, zone) == midnight else anchor - MILLISECOND)

    def first_due_from(self, start_at: datetime, now: datetime, *, is_new: bool) -> datetime:
        return self.next_after(counting_from(start_at, now, is_new=is_new))

    def anchored(self, first: datetime) -> Recurrence:
        if self.dtstart:
            first = instant_at(self.dtstart, loaded_zone(self.time_zone))
        placed = replace(self, anchor=ceil_ms(first), counted_until="")
        if "COUNT=" not in self.rule:
            return placed
        counted = _counted_until(placed)
        if isinstance(counted, CadenceError):
            raise CadenceError(counted.kind, counted.message)
        return replace(placed, counted_until=counted)

    def reaching_back_to(self, start: datetime) -> Recurrence:
        """DTSTART and COUNT say which run is the first."""
        return replace(self, reaches_back=not self.dtstart and not self.counted_until)

    @property
    def _start(self) -> datetime | None:
        """On the wall clock. A DTSTART in a gap keeps the time that it was written with."""
        if self.dtstart and not self.dtstart.endswith("Z"):
            return read_stamp(self.dtstart)
        zone = loaded_zone(self.time_zone)
        anchor = instant_at(self.dtstart, zone) if self.dtstart else self.anchor
        return anchor and _whole_second(wall_time(anchor, zone))

    def next_after(self, after: datetime) -> datetime:
        try:
            found = self._placed(after)._search(ceil_ms(after.replace(microsecond=0)))
        except (OutOfSteps, OverflowError):
            raise self._never(after) from None
        if found is not None:
            return found
        if not self.has_end:
            raise self._never(after)
        raise Ended(
            "exhausted",
            f"The rrule {shown(self.written)} ends without an occurrence after {after.isoformat()}. "
            "Check its start, and its COUNT, UNTIL or dates.",
        )

    def _search(self, after: datetime) -> datetime | None:
        series, budget = _series(self), Budget(_STEPS_TO_SEARCH)
        if series is not None and not (self.rdates or self.exdates):
            return series.next_after(after, budget)
        dates, zone = _dates(self), loaded_zone(self.time_zone)
        added = next(iter(dates.added[bisect_right(dates.added, after) :]), None)
        try:
            while series and (run := series.next_after(after, budget)) and not (added and added <= run):
                wall = wall_time(run, zone)
                if wall.date() in dates.days_out:
                    after = max(run, instant_of(wall + timedelta(0, DAY - second_of(wall)), zone) - SECOND)
                elif run in dates.runs_out:
                    after = run
                else:
                    return run
        except OutOfSteps:
            if added is None:
                raise
        return added

    def _never(self, after: datetime) -> CadenceError:
        since = "" if after == EPOCH else f" in {self.time_zone} after {after.isoformat()}"
        return CadenceError(
            "exhausted",
            f"The rrule {shown(self.written)} has no occurrence{since}: its parts name a date or time that never "
            "comes, or not for decades. Check them against each other, and against its start.",
        )

    @property
    def has_end(self) -> bool:
        return not self.rule or "COUNT=" in self.rule or "UNTIL=" in self.rule

    def names(self, wall: datetime) -> bool:
        series = _series(self) if self.anchor else None
        return series is None or series.names(wall, Budget(_STEPS_TO_SEARCH))

    def in_words(self) -> str:
        if not self.rule:
            return f"On {english.counted(len(_dates(self._placed(EPOCH)).added), 'given date')}"
        parts, start = parts_of(self.rule), self._start
        phrases = [rule_in_words(parts if start is None else completed(parts, start))]
        if parts.count_:
            phrases.append({1: "once", 2: "twice"}.get(parts.count_) or f"{parts.count_:,} times")
        if "0002" < parts.until < "9999":
            zone = loaded_zone(self.time_zone)
            phrases.append(f"until {english.full_date(wall_time(instant_at(parts.until, zone), zone))}")
        if self.rdates:
            phrases.append(f"with {english.counted(len(self.rdates), 'date')} added")
        if self.exdates:
            phrases.append(f"with {english.counted(len(self.exdates), 'date')} left out")
        return ", ".join(phrases)

    def crontab_fields(self) -> list[str] | None:
        """Only if it is exact. A monitor would take a run that is left out, or the end, for a failure."""
        if self.has_end or self.rdates or self.exdates or (start := self._start) is None:
            return None
        parts = completed(parts_of(self.rule), start)
        if parts.bysetpos or parts.byyearday or parts.byweekno or parts.byeaster or len(parts.bysecond) != 1:
            return None
        if parts.freq == SECONDLY or any(nth for nth, _ in parts.byday) or min(parts.bymonthday, default=1) < 0:
            return None
        if parts.byday and parts.bymonthday:  # Both must match here, and either in cron.
            return None
        weekdays = sorted((day + 1) % 7 for _, day in parts.byday)
        fields = [list(each) for each in (parts.byminute, parts.byhour, parts.bymonthday, parts.bymonth, weekdays)]
        if parts.interval > 1:
            stepped = {
                MINUTELY: (0, range(60), start.minute),
                HOURLY: (1, range(24), start.hour),
                MONTHLY: (3, range(1, 13), start.month),
            }
            if parts.freq not in stepped or len(stepped[parts.freq][1]) % parts.interval:
                return None
            place, values, own = stepped[parts.freq]
            fields[place] = [value for value in fields[place] or values if (value - own) % parts.interval == 0]
        return [",".join(map(str, values)) or "*" for values in fields]

    def fires_like(self, other: BaseCadence | None, now: datetime) -> bool:
        if other is None or not other.has_slots:
            return False
        if self.is_same(other):
            return True
        # Another kind keeps its end in a policy, so only the runs up to ours are compared.
        ours = list(islice(_runs(self, now), _RUNS_COMPARED))
        if len(ours) < 2:
            return False
        if other.interval is not None:
            return all(later - run == other.interval for run, later in pairwise(ours))
        return ours == list(islice(_runs(other, ours[0] - SECOND), len(ours)))

    def _lines(self) -> list[str]:
        if not (self.dtstart or self.rdates or self.exdates):
            return [self.rule]
        lines = [self._line("DTSTART", [self.dtstart])] if self.dtstart else []
        lines += [f"RRULE:{self.rule}"] if self.rule else []
        for name, stamps in (("RDATE", self.rdates), ("EXDATE", self.exdates)):
            # A line holds one form of date, and the forms differ in length.
            for length in sorted(set(map(len, stamps))):
                lines.append(self._line(name, [stamp for stamp in stamps if len(stamp) == length]))
        return lines

    def _line(self, name: str, stamps: list[str]) -> str:
        form = "" if stamps[0].endswith("Z") else f";TZID={self.time_zone}" if stamps[0][8:] else ";VALUE=DATE"
        return f"{name}{form}:{','.join(stamps)}"

    def to_export(self) -> dict[str, Any]:
        keys = {"rrule": "\n".join(self._lines()), "time_zone": self.time_zone}
        return keys if self.dtstart else {**keys, "anchor": self.anchor}

    def identity(self) -> str:
        return f"rrule {self.written} {self.time_zone}"

    @property
    def zone(self) -> str:
        return self.time_zone

    @property
    def written(self) -> str:
        return " ".join(self._lines())

    def shown_fields(self) -> dict[str, Any]:
        return {"rrule": "\n".join(self._lines()), "time_zone": self.time_zone, "anchor": self.anchor}

    def cautions(self) -> list[Caution]:
        return zone_cautions(self.time_zone)


def _whole_second(moment: datetime) -> datetime:
    """Rounded up, so that the first run does not come before ``start_at``."""
    return moment.replace(microsecond=0) + SECOND if moment.microsecond else moment


def _runs(cadence: BaseCadence, after: datetime) -> Iterator[datetime]:
    try:
        cadence, run = cadence.starting(after)
        while True:
            yield run
            run = cadence.next_after(run)
    except CadenceError:
        return


@lru_cache(maxsize=1024)
def _matches_from_no_start(rule: str) -> bool:
    """Whether it never matches, wherever it starts. Without an interval, no start allows more than a 1st does."""
    parts, start = parts_of(rule), EPOCH.replace(tzinfo=None)
    if parts.interval > 1 or parts.byweekno or parts.bysetpos:
        return False
    try:
        return Expansion(parts, start).next_after(start, date.max.toordinal(), Budget(_STEPS_TO_SEARCH)) is None
    except OutOfSteps:
        return False


@lru_cache(maxsize=1024)
def _series(placed: Recurrence) -> Series | None:
    if not placed.rule:
        return None
    parts, start = parts_of(placed.rule), placed._start
    assert start is not None and placed.anchor is not None
    since = None if placed.reaches_back else _whole_second(placed.anchor)
    ends = [end for end in (parts.until, placed.counted_until) if end]
    return Series(parts, loaded_zone(placed.time_zone), start, since, ends)


@lru_cache(maxsize=1024)
def _counted_until(placed: Recurrence) -> str | CadenceError:
    """A refusal is returned, and so remembered: a beat may try the same declaration again and again."""
    series, count = _series(placed), parts_of(placed.rule).count_
    assert series is not None and placed.anchor is not None
    try:
        series.next_after(_whole_second(placed.anchor) - SECOND, Budget(_STEPS_TO_SEARCH))
    except OutOfSteps:
        return placed._never(placed.anchor)
    try:
        return series.stamp_of_run(count, Budget(_STEPS_TO_COUNT)) or _NEVER_COUNTED_OUT
    except OutOfSteps:
        return malformed(f"has COUNT={count}, which is too far to count. Give UNTIL instead, or no end.")


class _Dates(NamedTuple):
    # In order, and without those that are also taken out.
    added: list[datetime]
    runs_out: frozenset[datetime]
    days_out: frozenset[date]


@lru_cache(maxsize=1024)
def _dates(placed: Recurrence) -> _Dates:
    zone, start = loaded_zone(placed.time_zone), placed._start
    assert start is not None
    runs_out = frozenset(instant_at(stamp, zone) for stamp in placed.exdates if stamp[8:])
    days_out = frozenset(read_stamp(stamp).date() for stamp in placed.exdates if not stamp[8:])
    stamps = placed.rdates if placed.rule or not placed.dtstart else (placed.dtstart, *placed.rdates)
    added = {instant_at(stamp, zone, timedelta(0, second_of(start))) for stamp in stamps} - runs_out
    return _Dates(sorted(run for run in added if wall_time(run, zone).date() not in days_out), runs_out, days_out)
