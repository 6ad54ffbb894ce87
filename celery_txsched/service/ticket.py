"""The header by which a message names its run, and what else its headers say of that run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import DecodeError, Struct, json

TICKET_HEADER = "txsched"
# Carried by every task that descends from one fired for a tenant.
TENANT_HEADER = "txsched_tenant"


class Ticket(Struct, frozen=True, array_like=True):
    """Messages in flight outlive a release: only ever append a field, with a default."""

    key: str
    tenant: str | None
    schedule_id: str
    serial: int
    epoch: str
    # Only where a beat_schedule entry sets its own task id.
    task_id: str = ""
    predecessors: tuple[str, ...] = ()
    # A retry or replacement that is no longer the schedule's own call, so beat can't send it again.
    is_altered: bool = False


_encode = json.Encoder().encode
_decode = json.Decoder(Ticket).decode


def as_header(ticket: Ticket) -> str:
    return _encode(ticket).decode()


def header_of(request: Mapping[str, Any], name: str) -> Any:
    """Celery puts a message's headers into its request, or, for a task run in process, beneath it."""
    return request.get(name) or (request.get("headers") or {}).get(name)


def ticket_of(request: Mapping[str, Any]) -> Ticket | None:
    """The ticket, if the message is ours. One that a task copied to another task does not count."""
    header = header_of(request, TICKET_HEADER)
    if not isinstance(header, str):
        return None
    try:
        ticket = _decode(header)
    except (DecodeError, UnicodeError):
        return None
    return ticket if (ticket.task_id or ticket.key) == request.get("id") else None


def has_damaged_ticket(request: Mapping[str, Any]) -> bool:
    """Whether it has our header, with something other than a ticket in it."""
    header = request.get(TICKET_HEADER, (request.get("headers") or {}).get(TICKET_HEADER))
    if header is None:
        return False
    try:
        _decode(header)
    except (DecodeError, TypeError, UnicodeError):
        return True
    return not isinstance(header, str)


def step_of(request: Mapping[str, Any]) -> tuple[int, int]:
    """Which of a run's attempts this message is. ``replace`` sets the retries back to zero."""
    return request.get("replaced_task_nesting") or 0, request.get("retries") or 0
