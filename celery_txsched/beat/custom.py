"""Asking a schedule object, such as ``solar`` or a class of the user's, whether it is due."""

from __future__ import annotations

import math
from datetime import datetime, timedelta

from celery import Celery
from celery.beat import ScheduleEntry

from celery_txsched.client.reasons import reason_for
from celery_txsched.rules.cadence import Custom
from celery_txsched.rules.outlook import Answer

# Stock beat's longest sleep, for an object that names no time.
_DEFAULT_SECONDS = 300
_MOST_SECONDS = 10 * 365 * 86400


def ask(app: Celery, entry: ScheduleEntry, cadence: Custom, now: datetime, *, is_new: bool) -> Answer:
    try:
        # The object compares with its own clock, so that is the clock that last_run_at is kept on.
        own_now: datetime = getattr(entry.schedule, "now", app.now)()
        last_run_at: datetime = (entry.last_run_at if is_new else None) or own_now
        if cadence.last_run_at:
            last_run_at = datetime.fromisoformat(cadence.last_run_at)
            if last_run_at.tzinfo is not None and own_now.tzinfo is not None:
                last_run_at = last_run_at.astimezone(own_now.tzinfo)
        is_due, seconds = entry.schedule.is_due(last_run_at)
        seconds = min(max(seconds, 0), _MOST_SECONDS) if isinstance(seconds, int | float) else _DEFAULT_SECONDS
        ask_at = now + timedelta(milliseconds=math.ceil(seconds * 1000))
        if is_due:
            last_run_at = getattr(entry.schedule, "now", app.now)()
    except Exception as error:
        return Answer(False, cadence, f"Its is_due() failed: {reason_for(error)}")
    return Answer(bool(is_due), Custom(cadence.description, last_run_at.isoformat(), ask_at))
