"""The error for a framework that is not installed."""

from __future__ import annotations

from importlib.util import find_spec

from celery_txsched.errors import SettingsError


class MissingExtra(SettingsError, ImportError):
    """An ImportError too, so that an optional import can be guarded in the usual way."""


def require(extra: str) -> None:
    if find_spec(extra) is None:
        raise MissingExtra(
            f"celery_txsched.contrib.{extra} needs the {extra!r} extra: pip install 'celery-txsched[{extra}]'"
        )
