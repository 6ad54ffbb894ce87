"""Numbering a schedule's definitions.

The first number is derived from the definition, and each later one is one more. Counting from 1 would give an id that
is deleted and placed again the numbers that it had before. Release 1.0 erases the stored count as it writes, and then
the number is derived again, so whatever that release redefines gets another.
"""

from __future__ import annotations

from zlib import crc32

from msgspec import msgpack

from celery_txsched.protocol.ext import REVISION
from celery_txsched.protocol.fields import policy_fields
from celery_txsched.protocol.record import Record

_LEAST, _RANGE = 100_000_000, 800_000_000


def revision_of(record: Record) -> int:
    return REVISION.of(record) or _derived(record)


def _derived(record: Record) -> int:
    if record.cadence is None:  # Each definition of a one-shot has its own generation.
        return _LEAST + crc32(record.generation.encode()) % _RANGE
    # Only those that are set, by name, so that a release with one more policy derives the same number.
    policies = sorted((name, value) for name, value in policy_fields(record.policy).items() if value is not None)
    parts = record.created_at, record.digest, policies, record.cadence.identity()
    return _LEAST + crc32(msgpack.encode(parts)) % _RANGE


def revised(record: Record, former: Record) -> Record:
    """As the definition that follows ``former``'s."""
    return REVISION.put(record, revision_of(former) + 1)


def with_revision_of(record: Record, former: Record) -> Record:
    """For a change that is no new definition, and yet may be to what the number is derived from."""
    revision = revision_of(former)
    return record if revision_of(record) == revision else REVISION.put(record, revision)
