"""A schedule object from ``beat_schedule``, such as ``solar`` or a class of the user's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, ClassVar

from msgspec import Struct

from celery_txsched.cadences.base import BaseCadence
from celery_txsched.cadences.times import MILLISECOND, ceil_ms


class _Exported(Struct, omit_defaults=True, forbid_unknown_fields=True):
    description: str
    last_run: str = ""
    ask_at: datetime | None = None


class Custom(BaseCadence, frozen=True, tag="custom"):
    """A schedule object that only a beat with its declaration can evaluate. Its due time is when to ask it."""

    kind: ClassVar[str] = "custom"
    keyword: ClassVar[str] = "custom"
    export_keys: ClassVar[Mapping[str, Any]] = {"custom": _Exported}
    has_slots: ClassVar[bool] = False
    must_be_asked: ClassVar[bool] = True

    description: str
    # ISO text on the object's own clock, which may be naive. Empty until it is first asked.
    last_run_at: str = ""
    ask_at: datetime | None = None

    def next_after(self, after: datetime) -> datetime:
        return max(self.ask_at or after, ceil_ms(after + MILLISECOND))

    def in_words(self) -> str:
        return self.description

    def to_export(self) -> dict[str, Any]:
        return {"custom": _Exported(self.description, self.last_run_at, self.ask_at)}

    @classmethod
    def from_export(cls, keys: Mapping[str, Any], default_zone: Callable[[], str]) -> Custom:
        given: _Exported = keys["custom"]
        return cls(given.description, given.last_run, given.ask_at)

    def identity(self) -> str:
        # An export can't change the object, so no edit of its description counts.
        return "custom"

    def is_same(self, other: BaseCadence | None) -> bool:
        return isinstance(other, Custom) and other.description == self.description

    @property
    def ran_at(self) -> datetime | None:
        return datetime.fromisoformat(self.last_run_at) if self.last_run_at else None

    def shown_fields(self) -> dict[str, Any]:
        return {}

    def having_run(self, at: datetime | None) -> Custom:
        return Custom(self.description, at.isoformat() if at else "")
