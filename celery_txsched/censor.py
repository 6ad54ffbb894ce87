"""Keeps our passwords out of what Celery prints: ``celery report``, ``inspect conf``, and so Flower's Config tab.

Celery masks a setting by its name, and knows none of ours. Every ``celery`` command imports this, so it stays light.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, wraps
from typing import Any

from celery.app.utils import Settings

_MASK = "*" * 8
# A password stands before an "@", in a query or after its name. All is masked, as the URL may be malformed.
_MAY_HAVE_PASSWORD = re.compile(r"[@?]|(password|pwd) *=", re.IGNORECASE)


@cache
def censor_settings() -> None:
    """It changes only what ``app.conf.table()`` says of the settings that have "txsched" in their name."""
    table = Settings.table

    @wraps(table)
    def censored_table(self: Settings, with_defaults: bool = False, censored: bool = True) -> Any:
        settings = table(self, with_defaults, censored)
        if censored:
            settings.update({name: _masked(value) for name, value in settings.items() if "txsched" in name.lower()})
        return settings

    Settings.table = censored_table


def _masked(value: object) -> object:
    if isinstance(value, Mapping):  # Celery has masked the options that have "pass" in their name.
        return {name: _MASK if name == "credential_provider" else _masked(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item) for item in value]
    return _MASK if _MAY_HAVE_PASSWORD.search(repr(value)) else value
