"""Reading and writing whole cron expressions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from celery_txsched.cadences.cron.fields import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    WEEKDAY,
    YEAR,
    Field,
    Malformed,
    compact,
    expanded,
    item_values,
    items,
    number,
)
from celery_txsched.cadences.cron.foreign import translated
from celery_txsched.errors import CadenceError, shown

Dialect = Literal["cron", "celery"]

_MAX_LENGTH = 1024
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_NO_COMMAND = (
    "If it stands for a time zone, give time_zone= the name of a place, such as 'America/New_York'. "
    "If it is a command, leave it out: the task says what to run."
)
_STARTS_LIKE_A_LAST_FIELD = re.compile(r"[\d*?,]|[HRL](?![A-Z])|SUN|MON|TUE|WED|THU|FRI|SAT")


# croniter refuses a list that mixes plain values with L, W or #, so each kind is a term of its own.
class Days(NamedTuple):
    """The days that match both fields, in croniter's spelling."""

    of_month: str = "*"
    of_week: str = "*"
    # 31W selects no day in a month that has no 31st.
    shortest_month: int = 0


def day_terms(of_month: str, of_week: str, *, both: bool) -> tuple[Days, ...]:
    """Terms of which any one is enough. With `both`, a day must match both fields; else either."""
    dates, weekdays = _dates(of_month), _weekdays(of_week)
    if both:
        return tuple(date._replace(of_week=weekday) for date in dates for weekday in weekdays)
    return (*dates, *(Days(of_week=weekday) for weekday in weekdays))


def listed(values: frozenset[int] | set[int], size: int) -> str:
    """An explicit list, as croniter has its own ideas about ranges and steps."""
    return "*" if len(values) == size else ",".join(map(str, sorted(values)))


def _dates(text: str) -> list[Days]:
    plain: set[int] = set()
    terms = []
    for item in items(text):
        if item == "L":
            terms.append(Days("L"))
        elif item == "LW":
            terms.append(Days("31W"))
        elif item.startswith(("L-", "LW-", "-")):
            raise Malformed(
                f"offsets from L, the month's last day, such as {shown(item)}, are not supported. "
                "Run it daily, and let the task check the date."
            )
        elif item.endswith("W") and item[:-1].isdigit():
            day = number(DAY, item[:-1])
            terms.append(Days(f"{day}W", shortest_month=day))
        else:
            plain.update(item_values(DAY, item))
    if plain:
        terms.append(Days(listed(plain, 31)))
    return list(dict.fromkeys(terms))


def _weekdays(text: str) -> list[str]:
    plain: set[int] = set()
    counted: set[str] = set()
    for item in items(text):
        weekday, hash_sign, nth = item.partition("#")
        if hash_sign:
            if nth.startswith("-"):
                raise Malformed(
                    f"{shown(item)} counts from the month's end, which only L can do, for the last. "
                    "Run it weekly, and let the task check the date."
                )
            if nth not in ("1", "2", "3", "4", "5"):
                raise Malformed(f"{shown(item)} counts a weekday that no month has. Use #1 to #5, or L for the last.")
            counted.add(f"{number(WEEKDAY, weekday) % 7}#{nth}")
        elif item.startswith("L"):
            raise Malformed(
                "in the weekday field L follows a weekday, as in FRIL or 5L for the month's last Friday. "
                "For Quartz's lone L, the week's last day, write SAT."
            )
        elif item.endswith("L"):
            counted.add(f"L{number(WEEKDAY, item[:-1]) % 7}")
        else:
            plain.update(item_values(WEEKDAY, item))
    return [term for term in (listed(plain, 7), ",".join(sorted(counted))) if term]


@dataclass(frozen=True)
class Pattern:
    """The wall-clock times that an expression selects."""

    seconds: frozenset[int]
    minutes: frozenset[int]
    hours: frozenset[int]
    days: tuple[Days, ...]
    months: frozenset[int]
    years: frozenset[int] | None
    follows_real_time: bool


def parsed(expression: object, dialect: Dialect) -> Pattern:
    try:
        if not isinstance(expression, str):
            raise Malformed(f"it is of type {type(expression).__name__}. Give text such as '0 9 * * MON'.")
        if len(expression) > _MAX_LENGTH:
            raise Malformed(f"it is longer than {_MAX_LENGTH:,} characters. Shorten lists with ranges.")
        if dialect not in ("cron", "celery"):
            raise Malformed(f"its dialect {shown(dialect)} is unknown. Use 'cron' or 'celery'.")
        return _read(expression, dialect)
    except Malformed as error:
        raise CadenceError("invalid", f"The cron expression {shown(expression)} is invalid: {error}") from None


def storable(text: str) -> tuple[str, str | None]:
    """Our spelling of an expression that may be in another scheduler's, and the zone that it names, if any."""
    try:
        parsed(text, "cron")
    except CadenceError as error:
        if len(text) > _MAX_LENGTH:
            raise
        try:
            expression, zone, _ = translated(text)
            parsed(expression, "cron")
        except (Malformed, CadenceError):
            raise error from None
        return expression, zone
    return " ".join(text.split()), None


def celery_expression(
    minutes: Iterable[int],
    hours: Iterable[int],
    days_of_month: Iterable[int],
    months: Iterable[int],
    days_of_week: Iterable[int],
) -> str:
    """Canonical text, in the dialect "celery", for the expanded sets of a Celery crontab."""
    given = {MINUTE: minutes, HOUR: hours, DAY: days_of_month, MONTH: months, WEEKDAY: days_of_week}
    return " ".join(_written(field, frozenset(values)) for field, values in given.items())


def _written(field: Field, values: frozenset[int]) -> str:
    if not values or not values.issubset(field.values):
        raise CadenceError(
            "invalid",
            f"The crontab's {field.name} field selects {shown(set(values) or 'nothing')}. "
            f"Select at least one value, all from {field.low} to {field.high}.",
        )
    return compact(field, frozenset(map(int, values)))


@lru_cache(maxsize=1024)
def _read(expression: str, dialect: Dialect) -> Pattern:
    ours, zone, forms = translated(expression)
    if not forms:
        return _read_ours(expression.split(), dialect)
    # Advice about the text as it stands would be about the wrong fields.
    try:
        _read_ours(ours.split(), dialect)
    except Malformed as error:
        raise Malformed(f"it has {' and '.join(forms)}, and reads as {shown(ours)}, but {error}") from None
    with_zone = f", with time_zone={shown(zone)}" if zone else ""
    raise Malformed(f"it has {' and '.join(forms)}. Write {ours!r}{with_zone}.")


def _read_ours(words: list[str], dialect: Dialect) -> Pattern:
    if words and words[0].startswith("@"):
        words = spelt_out(words)
    try:
        return _pattern([word.upper() for word in words], dialect)
    except Malformed as error:
        _refuse_trailing_command(words)
        if len(words) > 5 and all(word[:3].upper() in {name[:3] for name in WEEKDAY.names} for word in words[4:]):
            fixed = shown(" ".join([*words[:4], ",".join(words[4:])]))
            raise Malformed(f"a space ends a field, so weekdays need commas. Write {fixed}.") from None
        if len(words) == 6 and re.match(r"(19|20)\d\d", words[5]):
            fixed = shown(" ".join(["0", *words]))
            raise Malformed(f"with a year, seconds come first. If it starts with minutes, write {fixed}.") from None
        if len(words) in (6, 7):
            raise Malformed(f"{error} With {len(words)} fields, seconds come first.") from None
        raise


def spelt_out(words: list[str]) -> list[str]:
    shorthand = words[0].lower()
    if shorthand == "@reboot":
        raise Malformed("@reboot names no time. Use Celery's beat_init or worker_ready signal instead.")
    if shorthand == "@every":
        raise Malformed("@every is an interval. Use every= instead of cron=.")
    if shorthand not in _SHORTHANDS:
        raise Malformed(f"{shown(words[0])} is not a known shorthand. Use one of {', '.join(_SHORTHANDS)}.")
    if len(words) > 1:
        raise Malformed(f"{shown(' '.join(words[1:]))} looks like a trailing command. {_NO_COMMAND}")
    return _SHORTHANDS[shorthand].split()


def _refuse_trailing_command(words: list[str]) -> None:
    for count in range(5, min(len(words), 8)):
        if _STARTS_LIKE_A_LAST_FIELD.match(words[count].upper()):
            continue
        try:
            _pattern([word.upper() for word in words[:count]], "cron")
        except Malformed:
            continue
        rest = shown(" ".join(words[count:]))
        raise Malformed(f"{rest} is no weekday (SUN to SAT) or year, and looks like a trailing command. {_NO_COMMAND}")


def _pattern(words: list[str], dialect: Dialect) -> Pattern:
    if not 5 <= len(words) <= 7:
        raise Malformed(
            f"it has {len(words)} field{'' if len(words) == 1 else 's'}. Give five (minute, hour, "
            "day of month, month, weekday), six with seconds first, or seven with a year last."
        )
    second, minute, hour, day, month, weekday, year = [*(["0"] if len(words) == 5 else []), *words, "*"][:7]
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    seconds, minutes, hours = expanded(SECOND, second), expanded(MINUTE, minute), expanded(HOUR, hour)
    if dialect == "celery":
        both_days, follows_real_time = True, len(hours) == 24
    else:
        both_days, follows_real_time = "*" in (day[0], weekday[0]), "*" in (minute[0], hour[0])
    return Pattern(
        seconds=seconds,
        minutes=minutes,
        hours=hours,
        days=day_terms(day, weekday, both=both_days),
        months=expanded(MONTH, month),
        years=None if year == "*" else expanded(YEAR, year),
        follows_real_time=follows_real_time,
    )
