"""IANA time zone names, in any letter case."""

from __future__ import annotations

from datetime import timezone
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from celery_txsched.errors import CadenceError
from celery_txsched.rules.times import shown

_MAX_NAME = 100
_USE_A_NAME = "Give a name such as 'Europe/Amsterdam' or 'UTC'."
# Files that some hosts keep among the zones. "localtime" would mean another zone on each host.
_NOT_ZONES = {"localtime", "posixrules", "Factory"}


def canonical_zone(name: object) -> str:
    """The zone's name as IANA spells it. A `ZoneInfo` stands for its name."""
    if isinstance(name, ZoneInfo) and name.key:
        name = name.key
    elif name is timezone.utc:
        return "UTC"
    if not isinstance(name, str) or len(name) > _MAX_NAME:
        raise _unknown(name, _USE_A_NAME)
    folded = name.strip().lower()
    if folded == "utc":  # spares most processes the walk through the zone files
        return "UTC"
    known = _zones().get(folded)
    if known is None:
        raise _unknown(name, _hint(folded))
    return known


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in sorted(available_timezones() - _NOT_ZONES)}


def _hint(folded: str) -> str:
    # The closest name to "UTC+2" is "Etc/GMT+2", which lies two hours *behind* UTC.
    if folded.removeprefix("utc").removeprefix("gmt").lstrip().startswith(("+", "-")):
        return f"An offset says nothing about clock changes. {_USE_A_NAME}"
    # The closest name to "PST" is "MST", which is an hour off.
    if 3 <= len(folded) <= 4 and folded.endswith("t"):
        return f"An abbreviation can stand for several zones. {_USE_A_NAME}"
    spellings = {key.rpartition("/")[2]: zone for key, zone in _zones().items()} | _zones()
    close = get_close_matches(folded.replace(" ", "_"), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else _USE_A_NAME


def _unknown(name: object, hint: str) -> CadenceError:
    return CadenceError("invalid", f"The time zone {shown(name)} is not an IANA name. {hint}")
