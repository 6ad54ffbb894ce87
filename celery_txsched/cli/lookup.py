"""Finding the schedule that a user named, or the one that they may have meant."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from celery_txsched.errors import ScheduleNotFound
from celery_txsched.protocol.record import Record
from celery_txsched.service import search
from celery_txsched.service.ids import checked_tenant, known_id
from celery_txsched.service.wording import named
from celery_txsched.store import gauges, queries
from celery_txsched.store.store import Store

_LONGEST_COMPARED = 200
_MOST_OWNERS = 5


def existing(store: Store, tenant: str | None, schedule_id: str) -> Record:
    record = queries.record_of(store, checked_tenant(tenant), known_id(schedule_id))
    if record is None:
        raise not_found(store, tenant, schedule_id)
    return record


def not_found(store: Store, tenant: str | None, schedule_id: str) -> ScheduleNotFound:
    return ScheduleNotFound(f"There is no schedule {named(tenant, schedule_id)}. {_hint(store, tenant, schedule_id)}")


def command_for(verb: str, tenant: str | None, schedule_id: str) -> str:
    """A command that can be pasted into a shell, after ``celery -A app``."""
    options = "" if tenant is None else f" --tenant={shlex.quote(tenant)}"
    return f"txsched {verb}{options}{' --' if schedule_id.startswith('-') else ''} {shlex.quote(schedule_id)}"


def closest(typed: str, names: Iterable[str]) -> str | None:
    """The name that is spelt most like it, or else the shortest that contains it."""
    typed = typed[:_LONGEST_COMPARED].lower()
    by_spelling = {name[:_LONGEST_COMPARED].lower(): name for name in sorted(names)}
    close = get_close_matches(typed, by_spelling, n=1, cutoff=0.7)
    close = close or sorted((name for name in by_spelling if len(typed) > 2 and typed in name), key=len)
    return by_spelling[close[0]] if close else None


def _hint(store: Store, tenant: str | None, schedule_id: str) -> str:
    if gauges.set_aside_as(store, tenant, schedule_id):
        return "Its record could not be read, and was set aside: see `txsched doctor`."
    if search.exists(store, None, schedule_id):
        return "There is one without a tenant: leave out --tenant."
    if owners := list(islice(search.tenants_with(store, schedule_id), _MOST_OWNERS + 1)):
        options = " or ".join(f"--tenant={shlex.quote(owner)}" for owner in owners[:_MOST_OWNERS])
        return f"Did you mean that of {options}?" + (" More tenants have one." if owners[_MOST_OWNERS:] else "")
    close = closest(schedule_id, search.ids_near(store, tenant, schedule_id[:_LONGEST_COMPARED]))
    return f"Did you mean {close!r}?" if close else "Check the id and --tenant, or see `txsched list`."
