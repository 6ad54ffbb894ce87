"""A command as a row of an outbox. Rows outlive releases, so all that is derived or encoded here is stored format."""

from __future__ import annotations

import os
from datetime import datetime, timezone
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.structs import asdict, replace

from celery_txsched.cadences.times import NO_TIME, ceil_ms, to_ms
from celery_txsched.service import commands
from celery_txsched.service.commands import CancelChildren, Command, PlaceOnce, ScheduleCommand
from celery_txsched.service.on_call import Move
from celery_txsched.store.outbox import RowKey
from celery_txsched.store.store import Store

Reach = Literal["schedule", "tenant", "store"]


class _Envelope(Struct, frozen=True, gc=False):
    """A release that can't read the command can still tell where its receipt belongs."""

    tenant: str | None
    reach: Reach
    by: str
    command: Raw


_decode_envelope = msgpack.Decoder(_Envelope).decode


class NewRow(NamedTuple):
    """The columns of a row that is to be inserted."""

    store: int
    lane: int
    uid: int
    made_at: int
    payload: bytes


class Row(NamedTuple):
    key: RowKey
    tenant: str | None
    reach: Reach
    by: str
    # None if it can't be read, and then ``problem`` says why.
    command: Command[Any] | None
    problem: str = ""


def _hashed(*parts: str | None) -> int:
    return int.from_bytes(blake2b(msgpack.encode(parts), digest_size=8).digest(), "big") >> 1


def store_number(store: Store) -> int:
    """Keeps apart the rows of apps that share a database."""
    return _hashed(store.settings.namespace)


def lanes_of(command: Command[Any]) -> tuple[int, ...]:
    """The command's own lane, then the wider ones that cross it. Two schedules may share one, which does no harm."""
    if isinstance(command, ScheduleCommand):
        return _hashed(command.tenant, command.schedule_id), _hashed(command.tenant), _hashed()
    return (_hashed(),) if _reach_of(command) == "store" else (_hashed(command.tenant), _hashed())


def _reach_of(command: Command[Any]) -> Reach:
    if isinstance(command, CancelChildren):
        return "store" if command.all_tenants else "tenant"
    return "schedule"


def new_uid() -> int:
    return int.from_bytes(os.urandom(8), "big") >> 1


def time_here(store: Store) -> datetime:
    """By this host's clock, since a call must not wait for Redis."""
    return store.clock.set_to or ceil_ms(datetime.now(timezone.utc))


def new_row(store: Store, command: Command[Any], lane: int, by: str) -> NewRow:
    now = time_here(store)
    if isinstance(command, PlaceOnce | Move) and command.at is None:
        command = replace(command, at=now + command.after, after=NO_TIME)
    envelope = _Envelope(command.tenant, _reach_of(command), by, Raw(commands.encode(command)))
    return NewRow(store_number(store), lane, new_uid(), to_ms(now), msgpack.encode(envelope))


def decode_row(key: RowKey, payload: bytes) -> Row:
    """A row is read whole or not at all."""
    try:
        envelope = _decode_envelope(payload)
    except (DecodeError, ValueError, OverflowError, RecursionError) as error:
        return Row(key, None, "schedule", "", None, _unreadable(error))
    head = key, envelope.tenant, envelope.reach, envelope.by
    try:
        command = commands.decode(bytes(envelope.command))
        # Decoding passes over what it does not know of a policy, a cadence or a call.
        understood = msgpack.encode(replace(envelope, command=Raw(commands.encode(command))))
        if understood != payload and (
            unknown := _left_out(msgpack.decode(payload), asdict(envelope) | {"command": command}, "$")
        ):
            raise DecodeError(f"this release does not know `{unknown}`")
        if (command.tenant, _reach_of(command)) != (envelope.tenant, envelope.reach):
            raise DecodeError("its parts contradict each other")
    except (DecodeError, ValueError, OverflowError, RecursionError) as error:
        return Row(*head, None, _unreadable(error))
    return Row(*head, command)


def _unreadable(error: Exception) -> str:
    return f"The row can't be read ({error}). If a later release made it, upgrade every process and retry it."


def _left_out(stored: Any, understood: Any, path: str) -> str | None:
    """The path of the first thing that decoding has dropped."""
    if isinstance(understood, Struct):
        # By its fields, not its encoding: msgspec leaves out a default only if it is the very same object.
        config = understood.__struct_config__
        fields = ({} if config.tag is None else {config.tag_field: config.tag}) | asdict(understood)
        understood = list(fields.values()) if config.array_like else fields
    if isinstance(stored, list) and isinstance(understood, list | tuple):
        stored, understood = dict(enumerate(stored)), dict(enumerate(understood))
    if isinstance(stored, dict) and isinstance(understood, dict):
        for name, value in stored.items():
            inner = f"{path}.{name}"
            if found := _left_out(value, understood[name], inner) if name in understood else inner:
                return found
    return None
