"""``trigger`` and ``backfill``."""

from __future__ import annotations

from datetime import datetime

import click

from celery_txsched.cli import cells
from celery_txsched.cli.common import (
    EXIT_NO,
    current_store,
    exit_with,
    id_argument,
    json_option,
    schedules_of,
    tenant_option,
    verb,
)
from celery_txsched.cli.lookup import existing
from celery_txsched.cli.terminal import print_json, say, text
from celery_txsched.cli.values import TIME
from celery_txsched.client import describe
from celery_txsched.store import presence


@verb("trigger", "trigger nightly-report\ntrigger report --tenant acme --json")
@id_argument
@tenant_option
@json_option
def trigger(schedule_id: str, tenant: str | None, as_json: bool) -> None:
    """Run a schedule once more, now, even if it is paused. Its next run stays as it is.

    Exits 1 if its overlap policy skipped the run.
    """
    existing(current_store(), tenant, schedule_id)
    run, name = schedules_of(tenant).trigger(schedule_id), describe.named(tenant, schedule_id)
    if as_json:
        print_json(describe.as_json(run))
    elif run.status == "skipped":
        say(f"Skipped: {name} has an open run, and its overlap policy is 'skip'. Try again when that has ended.")
    else:
        say(f"Triggered {name} as run {run.key}.")
    if run.status == "skipped":
        exit_with(EXIT_NO)
    _warn_if_no_beat()


@verb(
    "backfill",
    """
    backfill nightly-report \\
        --start 2027-03-01T00:00Z --end 2027-03-08T00:00Z
    """,
)
@id_argument
@click.option("--start", **TIME, required=True, help="The span begins here.")
@click.option("--end", **TIME, required=True, help="It ends just before this.")
@tenant_option
@json_option
def backfill(schedule_id: str, start: datetime, end: datetime, tenant: str | None, as_json: bool) -> None:
    """Run a schedule now for each of its slots in a span, at most 500. The runs may overlap.

    Slots that have run before run again. Exits 1 if the span has no slot.
    """
    zone = cells.zone_of(existing(current_store(), tenant, schedule_id))
    runs, name = schedules_of(tenant).backfill(schedule_id, start, end), describe.named(tenant, schedule_id)
    if as_json:
        print_json(describe.as_json(runs))
    elif runs:
        span = " to ".join(dict.fromkeys(cells.stamp(run.due_at, zone) for run in (runs[0], runs[-1])))
        say(f"Queued {describe.counted(len(runs), 'run')} of {name}, due {span}.")
    else:
        say(f"Nothing to run: {name} has no slot in that span.")
    if not runs:
        exit_with(EXIT_NO)
    now = current_store().now()
    if early := sum(run.due_at > now for run in runs):
        slots = describe.counted(early, "future slot")
        warning = f"The span has {slots}. Each runs now, and again when it is due. Check --end."
        say(text(warning, "yellow"), stderr=True)
    _warn_if_no_beat()


def _warn_if_no_beat() -> None:
    store = current_store()
    if not presence.live(store, presence.BeatPresence, store.now()):
        say(text("No beat is running, so nothing is sent until one starts.", "yellow"), stderr=True)
