"""Another cadence's slots, with those on a calendar's closed days dropped or moved. A *run* is where a slot lands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, cast, get_args
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from celery_txsched.cadences.base import BaseCadence, Caution, Ended
from celery_txsched.cadences.cron.cadence import Cadence
from celery_txsched.cadences.cron.several import CronList
from celery_txsched.cadences.intervals import Every
from celery_txsched.cadences.rrule.cadence import Recurrence
from celery_txsched.cadences.skipping.days import FURTHEST_MOVE, Days
from celery_txsched.cadences.steps import Steps
from celery_txsched.cadences.times import MILLISECOND
from celery_txsched.cadences.wall_clock import SECOND, instant_of, loaded_zone, wall_time, zone_cautions
from celery_txsched.cadences.zones import canonical_zone
from celery_txsched.errors import CadenceError, InvalidSchedule, shown

OnSkip = Literal["drop", "next", "previous"]
Slotted = Cadence | CronList | Every | Steps | Recurrence

LONGEST_NAME = 200
# Dates and weekdays come round together in 28 years.
_DAYS_SEARCHED = 28 * 366
_MOST_SLOTS_MOVED = 4 * FURTHEST_MOVE
_MINUTE = timedelta(minutes=1)
_END_OF_TIME = datetime.fromisoformat("9999-01-01T00:00+00:00")


class Progress(Struct, frozen=True, omit_defaults=True):
    """Which slots are still owed, so that another calendar can take over without knowing this one."""

    # Of the days that the rest was worked out with.
    version: str = ""
    noted_at: datetime | None = None
    # The schedule's due time then, and the slots that land on it. A time that a run or a policy chose has none.
    due_at: datetime | None = None
    slots: tuple[datetime, ...] = ()
    # The slots up to this are done with, and so are these later ones.
    done_until: datetime | None = None
    done: tuple[datetime, ...] = ()
    # The key and the slot of each open run that was moved.
    moved: tuple[tuple[str, datetime], ...] = ()


class Landing(NamedTuple):
    """The next run and its slots, with what is done with once every earlier run is."""

    at: datetime
    slots: tuple[datetime, ...]
    done_until: datetime | None
    done: tuple[datetime, ...]


class Skipping(BaseCadence, frozen=True, tag="skip"):
    """``cadence``, on the working days of the calendar named ``skip``. Days are those of ``time_zone``."""

    kind: ClassVar[str] = "skip"
    keyword: ClassVar[str] = "skip"
    feature: ClassVar[str] = "cadence:skip"
    export_keys: ClassVar[Mapping[str, Any]] = {"skip": str, "on_skip": str, "skip_progress": Progress}

    cadence: Slotted
    skip: str
    on_skip: OnSkip
    time_zone: str
    progress: Progress = Progress()
    # Never stored: the store supplies them as it reads the record. None if there is no such calendar.
    days: Days | None = None

    @classmethod
    def around(cls, cadence: BaseCadence, keywords: Mapping[str, Any], default_zone: Callable[[], str]) -> Skipping:
        """Check ``skip`` and ``on_skip``."""
        name, on_skip, zone = keywords.get("skip"), keywords.get("on_skip"), keywords.get("time_zone")
        if name is None:
            raise InvalidSchedule("on_skip says what to do on a day that is skipped. Give skip= a calendar's name too.")
        if on_skip is not None and on_skip not in get_args(OnSkip):
            raise InvalidSchedule(f"on_skip is {shown(on_skip)}. Give 'drop', 'next' or 'previous'.")
        if not cadence.has_slots:
            raise InvalidSchedule(f"{cadence.keyword}= has no slots to skip. Use cron=, every= or rrule=.")
        zone = cadence.zone or canonical_zone(default_zone() if zone is None else zone)
        progress = keywords.get("skip_progress") or Progress()
        skipping = cls(cast(Slotted, cadence), calendar_name(name), on_skip or "drop", zone, progress)
        # The others have no slots until they are placed.
        if cadence.interval is not None or "anchor" not in cadence.export_keys:
            skipping.check_moving(datetime.now(timezone.utc))
        return skipping

    @property
    def skipping(self) -> Skipping:
        return self

    @property
    def plain(self) -> Slotted:
        return self.cadence

    def with_plain(self, plain: Any) -> Skipping:
        return replace(self, cadence=plain)

    def having(self, **progress: Any) -> Skipping:
        return replace(self, progress=replace(self.progress, **progress))

    def next_after(self, after: datetime) -> datetime:
        return self.landing(after).at

    def landing(self, after: datetime | None) -> Landing:
        """The first run after ``after``. For None, that of any slot which is owed, however long ago it lands."""
        if self.days is None:
            raise CadenceError("invalid", no_calendar(self.skip))
        try:
            if self.on_skip == "drop":
                return self._first_kept(self.days, max(filter(None, (after, self.progress.done_until))))
            return self._first_moved(self.days, after)
        except (OverflowError, ValueError) as error:
            if isinstance(error, CadenceError):
                raise
            raise CadenceError("exhausted", "The next occurrence lies past the year 9999.") from None

    def _first_kept(self, days: Days, after: datetime) -> Landing:
        zone, progress, first_day = loaded_zone(self.time_zone), self.progress, None
        while True:
            try:
                slot = self.cadence.next_after(after)
            except Ended:
                if first_day is None:
                    raise
                raise Ended("exhausted", self._all_skipped()) from None
            day = slot.astimezone(zone).toordinal()
            if days.is_working(day) and slot not in progress.done:
                return Landing(slot, (slot,), progress.done_until, tuple(each for each in progress.done if each > slot))
            first_day = first_day or day
            if day - first_day > _DAYS_SEARCHED:
                raise CadenceError("exhausted", self._all_skipped())
            after = slot if days.is_working(day) else max(slot, _eve_of(day + 1, zone))

    def _all_skipped(self) -> str:
        return (
            f"The calendar {shown(self.skip)} skips every slot that is to come. "
            "Change the cadence or the calendar, or give on_skip='next' or 'previous'."
        )

    def _first_moved(self, days: Days, after: datetime | None) -> Landing:
        """Slots land on days in their own order, but within a day in any."""
        zone, progress, step = loaded_zone(self.time_zone), self.progress, 1 if self.on_skip == "next" else -1
        done_until = progress.done_until
        if after is not None:
            day = after.astimezone(zone).toordinal()
            if step == 1:  # The closed days just before it may still owe a run.
                day = (days.nearest_working(day - 1, -1) or day - FURTHEST_MOVE) + 1
            eve = _eve_of(day, zone)
            done_until = eve if done_until is None else max(eve, done_until)
        assert done_until is not None
        slot, done = done_until, list(progress.done)
        owed: list[tuple[datetime, datetime]] = []
        last_day = None
        for _ in range(_MOST_SLOTS_MOVED):
            try:
                slot = self.cadence.next_after(slot)
            except CadenceError:
                if owed:
                    break
                raise
            wall = _asked_for(self.cadence, slot, zone)
            own_day = wall.toordinal()
            target = days.nearest_working(own_day, step)
            if last_day is not None and target != last_day:
                break
            if target is None:
                raise CadenceError(
                    "exhausted",
                    f"The calendar {shown(self.skip)} has no working day to move the slot of {wall.date()} to, "
                    "within a year. Open one, or give on_skip='drop'.",
                )
            run = slot if target == own_day else instant_of(wall + timedelta(target - own_day), zone)
            if slot not in progress.done and (after is None or run > after):
                owed.append((run, slot))
                last_day = target
            elif not owed:
                done_until = slot
            elif slot not in done:
                done.append(slot)
        else:
            raise CadenceError("invalid", self._too_often())
        at, done_until = min(owed)[0], owed[0][1] - MILLISECOND
        slots = tuple([slot for run, slot in owed if run == at])
        return Landing(at, slots, done_until, tuple([each for each in done if each > done_until]))

    def _too_often(self) -> str:
        return f"on_skip={self.on_skip!r} moves one slot a day, and this has several in a day. Give on_skip='drop'."

    def check_moving(self, since: datetime) -> None:
        if self.on_skip != "drop" and _has_several_a_day(self.cadence, self.time_zone, since.toordinal()):
            raise CadenceError("invalid", self._too_often())

    def placed(self, plain: Any, first: datetime, now: datetime, *, is_chosen: bool) -> tuple[Skipping, datetime]:
        version = self.days.version if self.days else ""
        placed = replace(self, cadence=plain, progress=Progress(version, done_until=first - MILLISECOND))
        placed.check_moving(first)
        day = first.astimezone(loaded_zone(self.time_zone)).toordinal()
        if is_chosen and self.days is not None and self.days.is_working(day):
            return placed, first
        return placed, placed.next_after(min(now, first - MILLISECOND))

    def starting(self, since: datetime, first: datetime | None = None) -> tuple[Skipping, datetime]:
        plain, slot = self.cadence.starting(since, first)
        return self.placed(plain, slot, since, is_chosen=first is not None)

    def anchored(self, first: datetime) -> Skipping:
        return self.with_plain(self.cadence.anchored(first))

    def reaching_back_to(self, start: datetime) -> Skipping:
        progress = self.progress
        if progress.noted_at is None or start < progress.noted_at:
            progress = Progress(progress.version, moved=progress.moved)
        earliest = start - timedelta(FURTHEST_MOVE if self.on_skip == "next" and start.year > 2 else 0)
        return replace(self, cadence=self.cadence.reaching_back_to(earliest), progress=progress)

    def moved_from(self, due_at: datetime) -> datetime | None:
        """The first slot that lands then, unless one is there by right."""
        slots = self.progress.slots
        if due_at != self.progress.due_at:
            try:
                landing = self.landing(due_at - MILLISECOND)
            except CadenceError:
                return None
            slots = landing.slots if landing.at == due_at else ()
        return None if not slots or due_at in slots else slots[0]

    def check_start(self, start_at: object) -> None:
        self.cadence.check_start(start_at)

    def in_words(self) -> str:
        if self.on_skip == "drop":
            return f"{self.cadence.in_words()}, except on days off in {self.skip!r}"
        return f"{self.cadence.in_words()}, or the {self.on_skip} working day in {self.skip!r}"

    def to_export(self) -> dict[str, Any]:
        own = {"time_zone": self.time_zone, "skip": self.skip, "on_skip": self.on_skip, "skip_progress": self.progress}
        return self.cadence.to_export() | own

    def identity(self) -> str:
        return f"{self.cadence.identity()} skip {self.skip!r} {self.on_skip} {self.time_zone}"

    def is_same(self, other: BaseCadence | None) -> bool:
        if not isinstance(other, Skipping) or not self.cadence.is_same(other.cadence):
            return False
        return (self.skip, self.on_skip, self.time_zone) == (other.skip, other.on_skip, other.time_zone)

    def fires_like(self, other: BaseCadence | None, now: datetime) -> bool:
        """Another scheduler's entry is this job though it has no calendar."""
        return self.is_same(other) or self.cadence.fires_like(other, now)

    @property
    def zone(self) -> str:
        return self.time_zone

    @property
    def written(self) -> str | None:
        return self.cadence.written

    @property
    def has_end(self) -> bool:
        return self.cadence.has_end

    def names(self, wall: datetime) -> bool:
        return self.cadence.names(wall)

    def shown_fields(self) -> dict[str, Any]:
        return {"cadence": self.cadence, "skip": self.skip, "on_skip": self.on_skip, "time_zone": self.time_zone}

    def cautions(self) -> list[Caution]:
        return list(dict.fromkeys([*self.cadence.cautions(), *zone_cautions(self.time_zone)]))

    def __repr__(self) -> str:
        return f"Skipping({', '.join(f'{name}={value!r}' for name, value in self.shown_fields().items())})"


def calendar_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise InvalidSchedule(f"The calendar's name is {shown(name)}. Give 1 to {LONGEST_NAME} printable characters.")
    return "".join(name)  # The text itself, should it be a member of an enum.


def no_calendar(name: str) -> str:
    return (
        f"There is no calendar {shown(name)}. Create it with set_calendar, or start a beat whose txsched_calendars "
        "has it."
    )


@lru_cache(maxsize=4096)
def _eve_of(day: int, zone: ZoneInfo) -> datetime:
    """The last moment before a local day."""
    return instant_of(datetime.fromordinal(day), zone) - MILLISECOND


def _asked_for(cadence: BaseCadence, slot: datetime, zone: ZoneInfo) -> datetime:
    """Its time on the wall clock. One that a clock change put off must not take that delay to another day."""
    local, before = slot.astimezone(zone), (slot - SECOND).astimezone(zone)
    wall = local.replace(tzinfo=None, fold=0)
    if local.utcoffset() == before.utcoffset() or cadence.names(wall):
        return wall
    gap_start = before.replace(tzinfo=None, fold=0) + SECOND
    times = [gap_start + n * _MINUTE for n in range((wall - gap_start) // _MINUTE)]
    if (following := cadence.next_until(slot, _END_OF_TIME)) is not None:  # It may have seconds.
        times.insert(0, datetime.combine(gap_start, wall_time(following, zone).time()))
    return next((each for each in times if gap_start <= each < wall and cadence.names(each)), wall)


@lru_cache(maxsize=256)
def _has_several_a_day(cadence: BaseCadence, time_zone: str, since: int) -> bool:
    if cadence.interval is not None:
        return cadence.interval < timedelta(days=1)
    # An anchored cadence is one schedule's own, so no other shares the cost. Its pattern shows soon.
    count = 12 if "anchor" in cadence.export_keys else 400
    days = list(_days_of(cadence, loaded_zone(time_zone), since, count))
    return len(set(days)) < len(days)


def _days_of(cadence: BaseCadence, zone: ZoneInfo, since: int, count: int) -> Iterator[int]:
    slot: datetime | None = _eve_of(since - 1, zone)
    for _ in range(count):
        if slot is None or (slot := cadence.next_until(slot, _END_OF_TIME)) is None:
            return
        yield _asked_for(cadence, slot, zone).toordinal()
