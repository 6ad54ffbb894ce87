"""From the text of a file, as people and their editors leave it, to checked lines."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from msgspec import ValidationError, convert

from celery_txsched.errors import InvalidSchedule
from celery_txsched.importers.lines import EXPORT_FORMAT, FORMAT_KEY, ScheduleLine
from celery_txsched.rules.record import Policy
from celery_txsched.rules.times import as_instant, shown

_TIMES = ("at", "anchor", "start_by", "not_before")
_NESTED = ("custom", "declared", "open_runs", "last_run", "history", "changes")
_KEYS = ScheduleLine.__struct_fields__
_EXAMPLE = '{"id": "report", "task": "tasks.report", "cron": "0 9 * * MON"}'


class UnreadableFile(InvalidSchedule):
    """Reading further would be pointless."""


def numbered_lines(file: io.BufferedReader, longest: int) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    # PowerShell's > writes UTF-16.
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="surrogateescape")
    number = 0
    try:
        while line := text.readline(longest + 1):
            number += 1
            if len(line) > longest:
                raise UnreadableFile(
                    f"Line {number} is longer than {longest:,} characters. Put one schedule on each line; "
                    "if this is one, raise txsched_max_payload."
                )
            # Files that were joined have a byte-order mark each.
            if line := line.lstrip("\ufeff").strip():
                yield number, line
    except UnicodeError as error:
        raise UnreadableFile(f"The text after line {number} can't be decoded ({error}). Save it as UTF-8.") from None
    finally:
        text.detach()


def parsed(text: str) -> ScheduleLine | None:
    """None for a header."""
    data = _json_object(text)
    if FORMAT_KEY in data and "id" not in data:
        if data[FORMAT_KEY] not in (EXPORT_FORMAT, str(EXPORT_FORMAT)):
            raise UnreadableFile(
                f"The export is in format {shown(data[FORMAT_KEY])}, and this release reads format {EXPORT_FORMAT}. "
                "Upgrade celery-txsched."
            )
        return None
    for key in data:
        if key not in _KEYS:
            raise InvalidSchedule(f"{shown(key)} is not a key of a schedule. {_hint(key)}")
    data = _with_times(data)
    for key in _NESTED:
        if key in data:
            data[key] = list(map(_with_times, data[key])) if isinstance(data[key], list) else _with_times(data[key])
    try:
        return convert(data, ScheduleLine)
    except ValidationError as error:
        place = re.search(r"at `\$\.(\w+)[^`]*`$", str(error))
        value = f" {place[1]} is {shown(data[place[1]])}." if place else f" A whole line is {_EXAMPLE}."
        raise InvalidSchedule(f"{str(error)[:300]}.{value}") from None


def _json_object(text: str) -> dict[str, Any]:
    try:
        text.encode()
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeEncodeError as error:
        raise InvalidSchedule(f"column {error.start + 1} is not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise InvalidSchedule(
            f"it is not JSON ({error.msg}: column {error.colno}, near {shown(text[max(error.pos - 15, 0) :][:30])}). "
            "Put each schedule on one line, as one object."
        ) from None
    except InvalidSchedule:
        raise
    except (RecursionError, ValueError):
        raise InvalidSchedule("it is nested too deeply, or has a number of thousands of digits. Simplify it.") from None
    if not isinstance(data, dict):
        raise InvalidSchedule(f"{shown(data)} is not an object. Give one on each line, such as {_EXAMPLE}.")
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise InvalidSchedule(f"the key {shown(key)} is given twice. Remove one.")
        data[key] = value
    return data


def _with_times(data: Any) -> Any:
    """A null stands for a key's default."""
    if not isinstance(data, dict):
        return data
    return {
        key: as_instant(value, key) if key in _TIMES or (key.endswith("_at") and key.isidentifier()) else value
        for key, value in data.items()
        if value is not None
    }


def _hint(key: str) -> str:
    if key in Policy.__struct_fields__:
        return 'Put it inside "policy".'
    if key == "after":
        return 'Give the time itself, as "at".'
    close = get_close_matches(key[:80].lower().strip(), _KEYS, n=1)
    return f"Did you mean {close[0]!r}?" if close else 'Celery\'s options go inside "options"; see docs/export.md.'
