"""Dataclasses and pydantic models to plain JSON and back, without importing pydantic."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec


def is_model_class(cls: object) -> bool:
    return isinstance(cls, type) and hasattr(cls, "model_validate") and _is_pydantic(cls)


def to_json(message: Any, by_alias: bool = True) -> Any:
    def dump_model(value: Any) -> Any:
        if not _is_pydantic(type(value)):
            raise TypeError(f"JSON can't carry a field of type {type(value).__name__}")
        return value.__pydantic_serializer__.to_python(
            value, mode="json", by_alias=by_alias, round_trip=True, warnings=False
        )

    if _is_pydantic(type(message)):
        return dump_model(message)
    return msgspec.to_builtins(message, str_keys=True, enc_hook=dump_model)


def from_json(cls: type, data: Any) -> Any:
    """Fields that the class has lost are dropped, and those it has gained take their defaults."""
    if _is_pydantic(cls):
        return _load_model(cls, data)
    return msgspec.convert(data, cls, str_keys=True, dec_hook=_load_model)


def differences(sent: Any, back: Any, place: str) -> Iterator[str]:
    """Where two messages differ. Fields are compared one by one, as a class need not define ``==``."""
    if dataclasses.is_dataclass(sent) or is_model_class(type(sent)):
        if type(back) is not type(sent):
            yield place
            return
        theirs = _fields(back)
        for name, value in _fields(sent).items():
            yield from differences(value, theirs.get(name, ...), f"{place}.{name}")
    elif isinstance(sent, (list, tuple)) and type(back) is type(sent) and len(sent) == len(back):
        for index, value in enumerate(sent):
            yield from differences(value, back[index], f"{place}[{index}]")
    elif isinstance(sent, dict) and isinstance(back, dict) and sent.keys() == back.keys():
        for key, value in sent.items():
            yield from differences(value, back[key], f"{place}[{key!r:.40}]")
    elif isinstance(sent, datetime) and isinstance(back, datetime):
        # In a repeated hour, == is false between zones even for one instant.
        if sent != back and sent.isoformat() != back.isoformat():
            yield place
    elif sent != back:
        yield place


def explain(error: Exception) -> str:
    """The error in one line. Pydantic's own text quotes the values, which may be secret."""
    if problems := _problems(error):
        return "; ".join(
            f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}" for problem in problems[:3]
        )
    return str(error)[:300]


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_validator__")


def _fields(message: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(message):
        return {field.name: getattr(message, field.name, None) for field in dataclasses.fields(message)}
    return {**dict(message), **(message.__pydantic_private__ or {})}


def _load_model(cls: Any, data: Any) -> Any:
    if not _is_pydantic(cls):
        raise TypeError(f"JSON can't carry a field of type {getattr(cls, '__name__', cls)}")
    # As text, because a strict model accepts a datetime or a UUID in its JSON form only from JSON.
    text = json.dumps(data)
    try:
        return cls.__pydantic_validator__.validate_json(text)
    except ValueError as error:
        unknown = ("extra_forbidden", "unexpected_keyword_argument")
        lost = [problem["loc"] for problem in _problems(error) if problem["type"] in unknown]
        if not lost:
            raise
    data = json.loads(text)
    for path in lost:
        _drop(data, path)
    return cls.__pydantic_validator__.validate_json(json.dumps(data))


def _problems(error: Any) -> list[dict[str, Any]]:
    return list(error.errors()) if type(error).__module__.startswith("pydantic_core") else []


def _drop(data: Any, path: tuple[Any, ...]) -> None:
    for step in path[:-1]:
        # A step that is not in the data names the member of a union.
        if (isinstance(data, list) and isinstance(step, int)) or (isinstance(data, dict) and step in data):
            data = data[step]
    if isinstance(data, dict):
        data.pop(path[-1], None)
