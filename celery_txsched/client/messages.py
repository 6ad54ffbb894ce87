"""Messages: data that is scheduled without importing the code that handles it."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any, TypeVar

import msgspec
from celery.canvas import Signature

from celery_txsched.client.message_codec import differences, explain, from_json, is_model_class, to_json
from celery_txsched.client.target import Target
from celery_txsched.errors import InvalidSchedule
from celery_txsched.rules.times import shown

MESSAGE_TASK = "txsched.message"
MAX_KIND_LENGTH = 200

M = TypeVar("M")


def is_message(what: object) -> bool:
    if isinstance(what, dict):
        return not isinstance(what, Signature)
    return is_message_class(type(what))


def is_message_class(obj: object) -> bool:
    # Not isinstance, which would make a lazy task proxy finalize its app.
    return issubclass(type(obj), type) and (dataclasses.is_dataclass(obj) or is_model_class(obj))


def kind_of(cls: type) -> str:
    """The ``kind`` that the class itself sets, else its name. A subclass is a kind of its own."""
    kind = vars(cls).get("kind")
    if not isinstance(kind, str) and "kind" in inspect.get_annotations(cls):
        # Pydantic and slots=True move a field's default off the class.
        fields = getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", {})
        kind = getattr(fields.get("kind"), "default", None)
    if not isinstance(kind, str):
        return cls.__name__
    kind = str.__str__(kind)  # the value, if it is a member of an enum
    if not kind or not kind.isprintable() or len(kind) > MAX_KIND_LENGTH:
        raise InvalidSchedule(
            f"{cls.__name__}.kind is {shown(kind)}; it becomes part of a task's name, "
            f"so give it 1 to {MAX_KIND_LENGTH} printable characters"
        )
    return str(kind)


def task_name_of(cls: type) -> str:
    return f"{MESSAGE_TASK}.{kind_of(cls)}"


def message_target(message: Any) -> Target:
    if isinstance(message, dict):
        return Target(MESSAGE_TASK, (dict(message),), {}, {})
    return Target(task_name_of(type(message)), (_encode(message),), {}, {})


def decode_message(cls: type[M], data: Any) -> M:
    try:
        message: M = from_json(cls, data)
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise InvalidSchedule(
            f"the stored message no longer fits {cls.__name__}: {explain(error)}; "
            "give new fields a default, and keep the types of old ones"
        ) from None
    return message


def _encode(message: Any) -> Any:
    cls = type(message)
    problems = []
    # A model reads its aliases, unless they are for output only.
    for by_alias in (True, False):
        try:
            data = to_json(message, by_alias)
            place = next(differences(message, from_json(cls, data), cls.__name__), None)
        except RecursionError:
            problems.append("it is nested too deeply, or contains itself")
        except Exception as error:  # the class's own validators may raise anything
            problems.append(explain(error))
        else:
            if place is None:
                return data
            problems.append(f"{place} would come back different")
    raise InvalidSchedule(
        f"the message {cls.__name__} can't be stored: {problems[0]}; "
        "annotate each field with the type that it holds, and keep to types with a JSON form"
    )
