"""The message for a run, as the arguments of ``apply_async``."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any

from celery import Celery
from celery.beat import BeatLazyFunc
from msgspec import Struct

from celery_txsched.celery_compat import stock_beat_marks_messages
from celery_txsched.declare.code import Code
from celery_txsched.protocol.record import OpenRun, Record
from celery_txsched.service.calls.carried import CONTEXT_HEADER
from celery_txsched.service.calls.options import check_call
from celery_txsched.service.calls.payload import decode_payload
from celery_txsched.service.ticket import TENANT_HEADER, TICKET_HEADER, Ticket, as_header
from celery_txsched.store.writes import name_of

logger = logging.getLogger("celery_txsched")

# As django-celery-beat sets it, and django-celery-results reads it.
NAME_HEADER = "periodic_task_name"


class Outgoing(Struct, gc=False):
    record: Record
    run: OpenRun
    task: str
    task_id: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    headers: dict[str, Any]
    # The placer's headers, which nothing that Celery calls on the way to the broker may overwrite.
    placers_headers: dict[str, Any] | None = None
    # Whether the scheduler's apply_entry has seen it, and has had its chance to change it.
    was_applied: bool = False


def outgoing_for(record: Record, run: OpenRun, body: bytes, code: Code, epoch: str, now: datetime) -> Outgoing:
    args, kwargs, options = decode_payload(body)
    if args is None or kwargs is None or options is None:
        entry = code.entries.get(record.id)
        if entry is None:
            raise LookupError("its arguments are in a declaration that this beat does not have")
        args = [_evaluated(value) for value in entry.args or ()] if args is None else args
        kwargs = {name: _evaluated(value) for name, value in entry.kwargs.items()} if kwargs is None else kwargs
        options = dict(entry.options) if options is None else options

    check_call((run.call or record.call).task, args, options, only_harmful=True)
    own_id, headers = "", {}
    if options:
        own_id, headers = options.pop("task_id", None) or "", dict(options.pop("headers", None) or {})
    placers = placers_among(headers)
    if NAME_HEADER not in headers:
        headers[NAME_HEADER] = options.get(NAME_HEADER, record.id)
    headers[TICKET_HEADER] = as_header(Ticket(run.key, record.tenant, record.id, run.serial, epoch, own_id))
    if record.tenant is not None:
        headers[TENANT_HEADER] = record.tenant
    if record.declared is not None and stock_beat_marks_messages():
        headers["celery_beat_task"] = True
    if run.sent_at is not None:
        _as_resend(options, run, now)
    task = (run.call or record.call).task
    return Outgoing(record, run, task, own_id or run.key, args, kwargs, options, headers, placers)


def placers_among(headers: dict[str, Any]) -> dict[str, Any] | None:
    if CONTEXT_HEADER not in headers:
        return None
    return {name: deepcopy(value) for name, value in headers.items() if name not in (TICKET_HEADER, TENANT_HEADER)}


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value


def _as_resend(options: dict[str, Any], run: OpenRun, now: datetime) -> None:
    """The countdown has been waited out, and the time to expire runs from the first publish."""
    options.pop("countdown", None)
    if run.expires_at is not None:
        options["expires"] = (run.expires_at - now).total_seconds()
    if run.step is not None:
        options["retries"] = run.step[1] + 1


def log_sending(record: Record, task: str, task_id: str) -> None:
    if logger.isEnabledFor(logging.INFO):
        logger.info("Sending due task %s (%s) as %s", name_of(record), task, task_id)


def send_plainly(app: Celery, message: Outgoing, producer: Any) -> Any:
    """As stock beat does it."""
    task = app.tasks.get(message.task)
    options = {**message.options, "headers": dict(message.headers), "task_id": message.task_id}
    if task is None:
        return app.send_task(message.task, message.args, message.kwargs, producer=producer, **options)
    return task.apply_async(message.args, message.kwargs, producer=producer, **options)
