"""Getting the end of a run into Redis, however long Redis takes to come back."""

from __future__ import annotations

import _thread
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from celery_txsched.client.ticket import Ticket
from celery_txsched.errors import StoreUnavailable, TxSchedError
from celery_txsched.rules.record import Record
from celery_txsched.store.store import Reading, Store
from celery_txsched.store.update import apply, sole_result, update_many

logger = logging.getLogger("celery_txsched")

# It must be harmless to apply twice: a report that got no answer may have been stored.
Report = Callable[[Record, datetime], Record]

_PAUSE = 0.25

_undelivered: deque[Callable[[], None]] = deque()
_courier_pids: set[int] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_undelivered.clear)


def report(store: Store, ticket: Ticket, change: Report, seen: Reading | None = None) -> None:
    """With the record as it was ``seen`` at the start, this takes one round trip unless it has changed."""

    try:
        _send(store, ticket, change, seen)
    except StoreUnavailable as error:
        logger.error("The end of run %s will be recorded when Redis is back: %s", ticket.key, error)
        report_later(store, ticket, change)
    except TxSchedError as error:
        logger.error("The end of run %s can't be recorded: %s", ticket.key, error)
    except Exception:  # A soft time limit struck after the task's end, or this is a signal handler in gevent's hub.
        report_later(store, ticket, change)


def report_later(store: Store, ticket: Ticket, change: Report) -> None:
    _undelivered.append(partial(_send, store, ticket, change))
    if os.getpid() not in _courier_pids:
        _courier_pids.add(os.getpid())
        # Unlike threading.Thread this does not wait for the start, which gevent's hub can't.
        _thread.start_new_thread(_deliver, ())


def _send(store: Store, ticket: Ticket, change: Report, seen: Reading | None = None) -> None:
    def rule(_: int, record: Record | None, now: datetime) -> tuple[Record | None, None]:
        return record and change(record, now), None

    if seen is None:
        sole_result(update_many(store, ticket.tenant, [ticket.schedule_id], rule))
    else:
        sole_result(apply(store, seen, rule, now=store.clock.since(seen.moment)))


def _deliver() -> None:
    while True:
        time.sleep(_PAUSE)
        deliver_pending()


def deliver_pending(**signal: object) -> None:
    """Send the reports that are still owed, until Redis fails one."""
    # Each stays listed until it is stored: a process that exits must also send the one in its courier's hand.
    for send in list(_undelivered):
        try:
            send()
        except StoreUnavailable:
            with suppress(ValueError):  # To the back: on Cluster, the others' nodes may be well.
                _undelivered.remove(send)
                _undelivered.append(send)
            return
        except Exception:
            logger.exception("The end of a run can't be recorded.")
        with suppress(ValueError):
            _undelivered.remove(send)
