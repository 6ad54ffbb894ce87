"""Which values come back from kombu's JSON as they went in."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, time
from enum import Enum
from math import inf
from typing import Any

from celery.canvas import Signature
from kombu.utils import json as kombu_json

MAX_DEPTH = 100
# Python refuses to read longer integers from text, so a worker could not.
_MAX_DIGITS = 4300
_TOO_LONG = 10**_MAX_DIGITS
_INT64 = 2**63

#: Given a value that is not plain JSON, its depth and the bytes left, returns the bytes left after it.
Judge = Callable[[Any, int, int], int]


class TooLarge(Exception):
    """The value does not fit in the bytes left."""


class Unstorable(Exception):
    """A value would not come back as it is. ``path`` leads to it, innermost step first."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[object] = []


def measure(value: Any, depth: int, room: int, judge: Judge, sequences: tuple[type, ...]) -> int:
    """Walk a container, and return ``room`` less a lower bound of its encoded size.

    The bound ends the walk early, however large the value is and however often it repeats itself.
    """
    if depth > MAX_DEPTH:
        raise Unstorable(f"is nested more than {MAX_DEPTH} levels deep, or contains itself; flatten it")
    room -= 2 * len(value)
    if room < 0:
        raise TooLarge
    is_object = type(value) is dict
    if is_object:
        for key in value:
            if type(key) is not str:
                raise Unstorable(f"has a key of type {type(key).__name__}; JSON keys are text, so use str")
            room -= len(key)
        if "__type__" in value and "__value__" in value and len(value) == 2:
            raise Unstorable("has just the keys '__type__' and '__value__', which kombu reserves; rename one")
    item = None
    try:
        for item in value.values() if is_object else value:
            kind = type(item)
            if kind is str:
                room -= len(item)
            elif (kind is int and -_INT64 <= item < _INT64) or item is None or kind is bool:
                pass
            elif kind is dict or kind in sequences:
                if item:
                    room = measure(item, depth + 1, room, judge, sequences)
            elif kind is not float or not -inf < item < inf:
                room = judge(item, depth + 1, room)
    except Unstorable as error:
        # Looked up afterwards, so that the usual walk does not pay for counting.
        steps = value.items() if is_object else enumerate(value)
        error.path.append(next(step for step, other in steps if other is item))
        raise
    if room < 0:
        raise TooLarge
    return room


def judge_argument(value: Any, depth: int, room: int) -> int:
    """Like `judge_exactly`, but a signature may arrive as a dict, as it does in Celery."""
    if isinstance(value, Signature):
        return measure(dict(value), depth, room, judge_argument, (list, tuple))
    return judge_exactly(value, depth, room)


def judge_exactly(value: Any, depth: int, room: int) -> int:
    kind = type(value)
    if kind is float:
        return room
    if kind is int:
        if not -_TOO_LONG < value < _TOO_LONG:
            raise Unstorable(f"is an integer of more than {_MAX_DIGITS} digits; pass it as text or bytes")
        size: int = value.bit_length() // 4
    elif isinstance(value, Enum) and isinstance(value, (str, int, float)):
        raise Unstorable(f"is a {kind.__name__}, which would come back as its bare value; pass its .value")
    else:
        for base in (str, int, float, dict, list, tuple):
            if isinstance(value, base):
                raise Unstorable(f"is a {kind.__name__}, which would lose its type; pass a plain {base.__name__}")
        if isinstance(value, bytes) and len(value) > room:
            raise TooLarge
        size = _size_if_it_returns(value)
    if size > room:
        raise TooLarge
    return room - size


def _size_if_it_returns(value: Any) -> int:
    name = type(value).__name__
    try:
        text = kombu_json.dumps(value, separators=(",", ":"))
        back = kombu_json.loads(text)
        same = type(back) is type(value) and _equal(value, back)
    except Exception as error:  # a registered type's encoder may raise anything
        fix = (
            "pass a list"
            if isinstance(value, (set, frozenset))
            else "pass plain data, or register the type with kombu.utils.json.register_type"
        )
        raise Unstorable(f"is of type {name}, which JSON can't carry; {fix}") from error
    if not same:
        raise Unstorable(
            f"is of type {name}, and would come back as a different {type(back).__name__}; pass plain data"
        )
    return len(text)


def _equal(value: Any, back: Any) -> bool:
    if isinstance(value, (datetime, time)):
        # In a repeated hour, == is false between zones even for one instant.
        return (value.tzinfo is None) == (back.tzinfo is None) and value.isoformat() == back.isoformat()
    if value == back:
        return True
    kind: Any = type(value)
    cannot_compare = kind.__eq__ is object.__eq__ or value != value
    return bool(cannot_compare and kombu_json.dumps(back) == kombu_json.dumps(value))
