"""``cron=``: the times that match an expression on a zone's wall clock."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from celery_txsched.cadences.base import BaseCadence, Caution
from celery_txsched.cadences.cron.expression import parsed, spelt_out, storable
from celery_txsched.cadences.cron.fields import WEEKDAY, Malformed
from celery_txsched.cadences.cron.foreign import day_places, with_names
from celery_txsched.cadences.cron.search import next_match
from celery_txsched.cadences.cron.words import cron_in_words
from celery_txsched.cadences.times import EPOCH
from celery_txsched.cadences.wall_clock import SECOND, zone_cautions
from celery_txsched.cadences.zones import canonical_zone
from celery_txsched.errors import CadenceError, shown

BOTH_BECAME_EITHER = Caution(
    "day-fields",
    "as a Celery crontab both day fields had to match, and as cron text either does.",
    'To keep both, use # as in SAT#1 for the first Saturday, or "dialect": "celery" in an import.',
)
BOTH_STILL_COUNT = Caution(
    "day-fields",
    "it came from a Celery crontab, so both day fields must still match, where in cron either does.",
    "If either is to be enough, cancel it and place it again.",
)


_NTH = {"1": "first", "2": "second", "3": "third", "4": "fourth", "5": "fifth"}
_DAYS_COMPARED = 400


class Cadence(BaseCadence, frozen=True, tag="cron"):
    """A cron expression in an IANA zone. The ``"celery"`` dialect is that of Celery's ``crontab``."""

    kind: ClassVar[str] = "cron"
    keyword: ClassVar[str] = "cron"
    export_keys: ClassVar[Mapping[str, Any]] = {"cron": str, "time_zone": str, "dialect": Literal["cron", "celery"]}

    expression: str
    time_zone: str = "UTC"
    dialect: Literal["cron", "celery"] = "cron"

    @classmethod
    def from_keyword(cls, value: object, time_zone: object, default_zone: Callable[[], str]) -> Cadence:
        if not isinstance(value, str):
            raise CadenceError("invalid", f"cron is {shown(value)}. Give text, such as '0 9 * * MON'.")
        cadence = cron_cadence(value, time_zone, default_zone)
        cadence.next_after(EPOCH)
        return cadence

    def next_after(self, after: datetime) -> datetime:
        return next_match(self.expression, self.time_zone, self.dialect, after)

    def in_words(self) -> str:
        return cron_in_words(self.expression, self.dialect)

    def to_export(self) -> dict[str, Any]:
        keys = {"cron": self.expression, "time_zone": self.time_zone}
        return keys if self.dialect == "cron" else {**keys, "dialect": self.dialect}

    @classmethod
    def from_export(cls, keys: Mapping[str, Any], default_zone: Callable[[], str]) -> Cadence:
        cadence = cls.from_keyword(keys["cron"], keys.get("time_zone"), default_zone)
        return replace(cadence, dialect=keys.get("dialect", "cron"))

    def identity(self) -> str:
        return f"{self.dialect} {' '.join(self.expression.split())} {self.time_zone}"

    def is_same(self, other: BaseCadence | None) -> bool:
        return isinstance(other, Cadence) and other.identity().lower() == self.identity().lower()

    def fires_like(self, other: BaseCadence | None, now: datetime) -> bool:
        if not isinstance(other, Cadence):
            return False
        if self.is_same(other):
            return True
        # One cadence has many spellings: compare the times of day, and then the days.
        ours, theirs = parsed(self.expression, self.dialect), parsed(other.expression, other.dialect)
        if (ours.seconds, ours.minutes, ours.hours) != (theirs.seconds, theirs.minutes, theirs.hours):
            return False
        days = (now + timedelta(days=count) for count in range(_DAYS_COMPARED))
        try:
            return all(self.next_after(day) == other.next_after(day) for day in days)
        except CadenceError:  # One of them comes to an end.
            return False

    @property
    def zone(self) -> str:
        return self.time_zone

    @property
    def written(self) -> str:
        return self.expression

    def names(self, wall: datetime) -> bool:
        moment = wall.replace(tzinfo=timezone.utc)
        return replace(self, time_zone="UTC").next_until(moment - SECOND, moment) is not None

    def crontab_fields(self) -> list[str] | None:
        fields = self.expression.replace("?", "*").split()
        if self.expression.startswith("@"):
            fields = spelt_out(fields)
        if len(fields) == 5:
            return fields
        return fields[1:6] if fields[0].isdecimal() else None

    def cautions(self) -> list[Caution]:
        found = _quartz_cautions(self) if "?" in self.expression else []
        return found + zone_cautions(self.time_zone)


def cron_cadence(cron: str, time_zone: object, default_zone: Callable[[], str]) -> Cadence:
    """As it is stored. It may have no occurrence."""
    expression, own_zone = storable(cron)
    zones = [canonical_zone(zone) for zone in (own_zone, time_zone) if zone is not None]
    if len(set(zones)) > 1:
        raise CadenceError("invalid", f"cron names the zone {zones[0]}, and time_zone is {zones[1]}. Give one of them.")
    return Cadence(expression, zones[0] if zones else canonical_zone(default_zone()))


def loosens_days(former: BaseCadence | None, new: BaseCadence | None) -> bool:
    """Whether a crontab whose day fields both count is giving way to cron text in which either is enough."""
    former, new = former and former.plain, new and new.plain
    if not isinstance(former, Cadence) or not isinstance(new, Cadence):
        return False
    if (former.dialect, new.dialect) != ("celery", "cron"):
        return False
    had_both = any("*" not in days[:2] for days in parsed(former.expression, "celery").days)
    return had_both and parsed(new.expression, "cron").days != parsed(new.expression, "celery").days


def keeping_dialect(former: BaseCadence | None, new: BaseCadence) -> tuple[Any, list[Caution]] | None:
    """What to store in place of ``new`` where that `loosens_days`: the same text, with both day fields counting."""
    if former is None or not loosens_days(former, new):
        return None
    has_other_days = parsed(former.plain.expression, "celery").days != parsed(new.plain.expression, "celery").days
    return new.with_plain(replace(new.plain, dialect="celery")), [BOTH_STILL_COUNT] if has_other_days else []


def _quartz_cautions(cadence: Cadence) -> list[Caution]:
    """Quartz and Spring both write ?, and number the weekdays differently."""
    words = cadence.expression.upper().split()
    places = day_places(words)
    if places is None or words[places[0]] != "?":
        return []
    before, weekday, after = words[: places[1]], words[places[1]], words[places[1] + 1 :]
    try:
        days, in_quartz = with_names(weekday, sunday=0), with_names(weekday, sunday=1)
    except Malformed:  # Quartz has no weekday 0.
        return []
    ours, theirs = (" ".join([*before, names, *after]) for names in (days, in_quartz))
    if parsed(ours, "cron").days == parsed(theirs, "cron").days:
        return []
    problem = (
        f"the weekday {weekday} in {cadence.expression!r} means {_in_words(days)} here. "
        f"Quartz counts Sunday as 1, not 0, and means {_in_words(in_quartz)}."
    )
    return [Caution("quartz-weekdays", problem, f"Write names: {theirs!r} for Quartz's days, or {ours!r} for these.")]


def _in_words(weekdays: str) -> str:
    phrases = []
    for item in weekdays.split(","):
        item, _, nth = item.partition("#")
        which = "the last " if item.endswith("L") else f"the {_NTH[nth]} " if nth else ""
        item = item.removesuffix("L").replace("-", " to ").replace("/", " in steps of ")
        for name in WEEKDAY.names:
            item = item.replace(name, name[:3]).replace(name[:3], name.title())
        phrases.append(which + item)
    return ", ".join(phrases)
