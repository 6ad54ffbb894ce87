"""An error may quote its task's arguments in any form. So a page that hides those shows only the error's type."""

from __future__ import annotations

import re
from typing import TypeVar

from msgspec.structs import replace

from celery_txsched.protocol.outcomes import PAUSED_BY_ERROR
from celery_txsched.protocol.record import ClosedRun, OpenRun, Record
from celery_txsched.service.redaction import HIDDEN
from celery_txsched.store import queries
from celery_txsched.store.codec import UnreadableRecord
from celery_txsched.store.store import Store

AnyRun = TypeVar("AnyRun", OpenRun, ClosedRun)

# In the JSON, so that it is found at any depth, and in arguments that this process can't decode.
_STAND_IN = re.compile(rb'"(kw)?argsrepr": *(?! |null)')
_MOST_READ_FOR_A_ROW = 64 * 1024


def hides_errors(store: Store, record: Record, *, in_list: bool = False) -> bool:
    """Whether a page withholds what its errors say. A list does so rather than read large arguments for each row."""
    if not has_had_runs(record):
        return False
    if in_list and record.call.blob_size > _MOST_READ_FOR_A_ROW:
        return True
    try:
        return bool(_STAND_IN.search(queries.body_of(store, record.tenant, record.call)))
    except UnreadableRecord:
        return True


def has_had_runs(record: Record) -> bool:
    return bool(record.serial or record.last_run or record.last_error)


def error_type(error: str | None) -> str | None:
    """Such as "ValueError: …". Whatever is quoted in a stored error follows a colon."""
    if error is None or ": " not in error:
        return error
    return f"{error.partition(': ')[0]}: {HIDDEN}"


def note_with_error_type(note: str | None) -> str | None:
    """The note of a pause that an error caused quotes that error."""
    if note is None or not note.startswith(PAUSED_BY_ERROR):
        return note
    return f"{PAUSED_BY_ERROR}{error_type(note.removeprefix(PAUSED_BY_ERROR))}"


def run_with_error_type(run: AnyRun) -> AnyRun:
    return replace(run, error=error_type(run.error))


def record_with_error_types(record: Record) -> Record:
    return replace(
        record,
        last_error=error_type(record.last_error),
        last_run=record.last_run and run_with_error_type(record.last_run),
        runs=tuple(run_with_error_type(run) for run in record.runs),
    )
