"""The exceptions. Each message names the cause and the fix."""

from __future__ import annotations

from typing import Any, Literal


class TxSchedError(Exception):
    """The root of every error that this package raises."""


class InvalidSchedule(TxSchedError, ValueError):
    """A schedule can't be accepted as given. Nothing was changed."""


class CadenceError(InvalidSchedule):
    """A cadence is malformed (``"invalid"``) or has no further occurrence (``"exhausted"``)."""

    def __init__(self, kind: Literal["invalid", "exhausted"], message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.message)


class ScheduleNotFound(TxSchedError):
    """No schedule has this id."""


class ScheduleSettled(TxSchedError):
    """The schedule is cancelled or finished."""


class SettingsError(TxSchedError):
    """A ``txsched_*`` setting, or the installation, is wrong."""


class StoreUnavailable(TxSchedError):
    """Redis did not answer. A change may or may not have been stored."""
