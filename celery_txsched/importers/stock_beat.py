"""Reading the file in which Celery's own beat keeps when each entry last ran."""

from __future__ import annotations

import shelve
from collections.abc import Iterator
from typing import Any

from celery import Celery

from celery_txsched.client.reasons import reason_for
from celery_txsched.importers.entry import Entry, SourceUnavailable, aware, entry_from, estimated_by, timing_of


def entries(app: Celery, path: str | None) -> Iterator[Entry]:
    path = path or app.conf.beat_schedule_filename
    try:
        with shelve.open(path, "r") as shelf:
            stored = dict(shelf["entries"])
    except Exception as error:  # It holds pickles, which may raise anything.
        raise SourceUnavailable(
            f"Beat's file {path!r} can't be read ({reason_for(error)}). Stop beat, and give the path that "
            "its --schedule had, without a suffix such as .db or .dat."
        ) from None
    for name in sorted(stored, key=str):
        yield entry_from(str(name), _fill, app, stored[name])


def _fill(entry: Entry, app: Celery, stored: Any) -> None:
    entry.is_from_code = True
    entry.task, entry.args, entry.kwargs, entry.options = stored.task, stored.args, stored.kwargs, stored.options
    entry.last_run_at = aware(stored.last_run_at)
    entry.timing = timing_of(stored.schedule, app.timezone, entry.last_run_at)
    stored.schedule.app = app
    entry.next_run_at = estimated_by(stored.schedule, app.timezone, entry.last_run_at)
