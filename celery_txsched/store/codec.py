"""A record as bytes: a header, a msgpack body, and the starts that workers have appended.

The body of format 1 is the record's first 23 fields. That of format 2 is ``[needs, ext, body of format 1]``.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from datetime import datetime

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.structs import force_setattr, replace

from celery_txsched.cadences.skipping.days import Days
from celery_txsched.cadences.times import EPOCH, from_ms
from celery_txsched.errors import TxSchedError
from celery_txsched.protocol.attempts import Start, started
from celery_txsched.protocol.endings import Outline, has_ending
from celery_txsched.protocol.features import FORMAT_2, SUPPORTED, needs_of
from celery_txsched.protocol.record import Call, OpenRun, Record
from celery_txsched.protocol.skipping import following, without_days
from celery_txsched.store.keys import split_address

# The format, a token that is new with every write, and the length of the body.
_HEADER = struct.Struct(">B8sI")
_HEADER_SIZE = _HEADER.size
# The time at which Redis appended a start, and its length.
_START_HEADER = struct.Struct(">dI")
# How msgpack begins an array of format 1's 23 fields.
_FORMAT_1_ARRAY = b"\xdc\x00\x17"
assert Record.__struct_fields__[23:] == ("ext",), "`pack` cuts off the last field, and format 1 takes no other"
assert not Record.__struct_config__.omit_defaults, "a msgspec that applied it to arrays would make them shorter"

_CALL, _DIGEST, _RUNS = map(Record.__struct_fields__.index, ("call", "digest", "runs"))
_SERIAL, _PHASE, _LOOK_AT, _HOLDER = map(OpenRun.__struct_fields__.index, ("serial", "phase", "look_at", "holder"))


class _Format2(Struct, array_like=True, gc=False):
    """The record stays encoded until ``needs`` has shown that this release can decode it."""

    # Without `FORMAT_2`, which goes without saying.
    needs: list[str]
    ext: dict[str, Raw]
    record: Raw


encode = msgpack.Encoder().encode
_decode_record = msgpack.Decoder(Record).decode
_decode_format_2 = msgpack.Decoder(_Format2).decode
_decode_start = msgpack.Decoder(Start).decode
_decode_array = msgpack.Decoder(list[Raw]).decode


class UnreadableRecord(TxSchedError):
    """A stored record is damaged."""


class NewerFormat(TxSchedError):
    """Something was stored by a later release. ``features`` are those that it needs and this release lacks."""

    def __init__(self, message: str, features: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.features = tuple(sorted(features))


class Snapshot(Struct, gc=False):
    """A record as it was read. A write succeeds only while its stamp is still this one."""

    address: bytes
    stamp: bytes
    record: Record | None
    # It must be written even if no rule changes it: to fold in starts, or to end a claim.
    is_untidy: bool = False
    problem: UnreadableRecord | NewerFormat | None = None
    # The record without its appended starts, if it has any. The indexes still describe that one.
    as_written: Record | None = None
    # The stored bytes, kept only if they are in format 2 and need a feature that this release lacks.
    undecoded: bytes = b""
    # Of a record with ``skip``, until `with_calendar`: its appended starts, which can't be applied without its days.
    starts: bytes | None = None

    @property
    def name(self) -> str:
        """The schedule, for a log, even if its record can't be read."""
        return schedule_name(*split_address(self.address))


def schedule_name(tenant: str | None, schedule_id: str) -> str:
    """``repr`` keeps users' text on one line."""
    return repr(schedule_id) if tenant is None else f"{schedule_id!r} of tenant {tenant!r}"


def stamp_of(value: bytes) -> bytes:
    return b"%b%d" % (value[:_HEADER_SIZE], len(value))


def pack(record: Record, token: bytes) -> bytes:
    """In the lowest format that holds it. The id and the tenant are left out, as they are in its key."""
    if needs := needs_of(record):
        record = without_days(record)
    elif record.ext:  # It has only `ERASABLE_KEYS`. Release 1.0 passes over a 24th field.
        body = encode(replace(record, id="", tenant=None))
        return _HEADER.pack(1, token, len(body)) + body
    # Format 1 has no 24th field, so the array loses its last byte: the nil of the emptied ``ext``.
    body = _FORMAT_1_ARRAY + encode(replace(record, id="", tenant=None, ext=None))[3:-1]
    if not needs:
        return _HEADER.pack(1, token, len(body)) + body
    body = encode(_Format2(sorted(needs - {FORMAT_2}), record.ext or {}, Raw(body)))
    return _HEADER.pack(2, token, len(body)) + body


def unpack(address: bytes, value: bytes | None, *, is_claimed: bool = False) -> Snapshot:
    if not value:
        return Snapshot(address, b"", None)
    tenant, schedule_id = split_address(address)
    stamp = stamp_of(value)
    try:
        version, _, length = _HEADER.unpack_from(value)
        end = _HEADER_SIZE + length
        if end > len(value) or version < 1:
            raise DecodeError("its header does not match its bytes")
        # Setting fields is safe on a frozen struct here: it was decoded a moment ago, and is not shared yet.
        if version == 1:
            record = _decode_record(value[_HEADER_SIZE:end])
        elif version == 2:
            body = _decode_format_2(value[_HEADER_SIZE:end])
            if lacking := set(body.needs) - SUPPORTED:
                return Snapshot(address, stamp, None, problem=_lacking(address, lacking), undecoded=value)
            record = _decode_record(body.record)
            force_setattr(record, "ext", body.ext or None)
        else:
            return Snapshot(address, stamp, None, problem=_lacking(address, {f"format-{version}"}))
        force_setattr(record, "id", schedule_id)
        force_setattr(record, "tenant", tenant)
        if version == 2 and record.cadence is not None and record.cadence.skipping is not None:
            return Snapshot(address, stamp, record, is_claimed, starts=value[end:])
        if end == len(value):
            return Snapshot(address, stamp, record, is_claimed)
        return Snapshot(address, stamp, _with_starts(record, value, end), True, as_written=record)
    except (DecodeError, struct.error, ValueError, OverflowError) as error:
        return _unreadable(address, stamp, error)


def _unreadable(address: bytes, stamp: bytes, error: Exception) -> Snapshot:
    schedule_id = split_address(address)[1]
    message = f"The record of schedule {schedule_id!r} can't be read ({error}). Delete it, and place it again."
    return Snapshot(address, stamp, None, problem=UnreadableRecord(message))


def with_calendar(snapshot: Snapshot, days: Days | None, since: datetime, now: datetime) -> Snapshot:
    """Finish unpacking a record with ``skip``, given the days that have been its calendar's ``since`` then."""
    address, stamp, written = snapshot.address, snapshot.stamp, snapshot.record
    assert written is not None
    try:
        record, is_news = following(written, days, since, now)
        if not is_news and not snapshot.starts:
            return Snapshot(address, stamp, record, snapshot.is_untidy)
        return Snapshot(address, stamp, _with_starts(record, snapshot.starts or b"", 0), True, as_written=written)
    except (DecodeError, struct.error, ValueError, OverflowError) as error:
        return _unreadable(address, stamp, error)


def _lacking(address: bytes, features: set[str]) -> NewerFormat:
    return NewerFormat(
        f"Schedule {schedule_name(*split_address(address))} uses {', '.join(map(repr, sorted(features)))}, "
        "which this release lacks. Upgrade celery-txsched here.",
        features,
    )


def _with_starts(record: Record, value: bytes, offset: int) -> Record:
    while offset < len(value):
        at, length = _START_HEADER.unpack_from(value, offset)
        offset += _START_HEADER.size + length
        record = started(record, _decode_start(value[offset - length : offset]), from_ms(int(at)))
    return record


def outline_of(snapshot: Snapshot) -> Outline:
    """Of an undecoded record. Runs whose ending is noted already are left out.

    Appended starts are ignored: the write that added the need folded in all that came before it, and later ones are
    those of workers that have the feature.
    """
    body, fields, runs, _ = _taken_apart(snapshot.undecoded)
    running = []
    for run in runs:
        holder, serial = msgpack.decode(run[_HOLDER]), msgpack.decode(run[_SERIAL])
        if msgpack.decode(run[_PHASE]) == "running" and not has_ending(body.ext, holder):
            look_at = msgpack.decode(run[_LOOK_AT], type=datetime)
            running.append(OpenRun("", serial, EPOCH, EPOCH, "running", look_at, holder=holder))
    call, digest = msgpack.decode(fields[_CALL], type=Call), msgpack.decode(fields[_DIGEST], type=bytes)
    return Outline(call, EPOCH, "", EPOCH, "", digest=digest, runs=tuple(running), ext=body.ext)


def patched(snapshot: Snapshot, outline: Record, token: bytes) -> bytes:
    """An undecoded record with the outline's leases and ``ext``. Every other field and start keeps its bytes."""
    body, fields, runs, starts = _taken_apart(snapshot.undecoded)
    leases = {run.serial: run.look_at for run in outline.runs}
    for run in runs:
        if (look_at := leases.get(msgpack.decode(run[_SERIAL]))) is not None:
            run[_LOOK_AT] = Raw(encode(look_at))
    fields[_RUNS] = Raw(encode(runs))
    packed = encode(_Format2(body.needs, outline.ext or {}, Raw(encode(fields))))
    return _HEADER.pack(2, token, len(packed)) + packed + starts


def _taken_apart(value: bytes) -> tuple[_Format2, list[Raw], list[list[Raw]], bytes]:
    """The body, the record's fields, the fields of each run, and the appended starts."""
    end = _HEADER_SIZE + _HEADER.unpack_from(value)[2]
    body = _decode_format_2(value[_HEADER_SIZE:end])
    fields = _decode_array(body.record)
    return body, fields, list(map(_decode_array, _decode_array(fields[_RUNS]))), value[end:]
