"""``pause``, ``resume``, ``cancel``, ``delete`` and ``delete-all``."""

from __future__ import annotations

import sys
from datetime import datetime, timedelta
from typing import Any

import click

from celery_txsched.cli import cells
from celery_txsched.cli.bulk import Sweep, ask, dry_run_option, id_or_filters, names_one, sweep_over, yes_option
from celery_txsched.cli.common import (
    EXIT_NO,
    Complaint,
    by_option,
    current_store,
    end_from,
    exit_with,
    id_argument,
    json_option,
    schedules_of,
    tenant_option,
    until_options,
    verb,
    who_and_why_options,
)
from celery_txsched.cli.filters import Filters
from celery_txsched.cli.lookup import existing, not_found
from celery_txsched.cli.terminal import print_json, say
from celery_txsched.errors import shown
from celery_txsched.protocol.condition import is_declared, retry_at
from celery_txsched.protocol.record import Record
from celery_txsched.service import summaries, wording
from celery_txsched.service.forms.actions import ACTIONS
from celery_txsched.service.ids import checked_tenant, known_id
from celery_txsched.service.search import Search, stored_by_id
from celery_txsched.service.wording import counted, named
from celery_txsched.store import gauges, queries


@verb(
    "pause",
    """
    pause sync --note 'Vendor is down' --until 2027-06-30T14:00Z
    pause report --tenant acme --by dana
    pause --prefix sync: --all-tenants --for 1h --dry-run
    """,
)
@click.option("--note", metavar="TEXT", help="Why, for whoever finds it paused.")
@until_options
@id_or_filters
@by_option
@json_option
def pause(
    schedule_id: str | None,
    note: str | None,
    until: datetime | None,
    span: timedelta | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Pause a schedule, and withdraw its runs that have not started.

    With filters, those that are paused already keep their own note and end.
    """
    filters, until = Filters(**chosen), end_from(until, span)
    if not names_one(schedule_id, filters, dry_run):
        applies_to = ACTIONS["pause"].is_possible
        sweep = Sweep("pause", "Paused", applies_to, lambda batch, each: batch.pause(each, note, until=until))
        sweep_over(filters, sweep, yes=yes, dry_run=dry_run, as_json=as_json)
    existing(current_store(), filters.tenant, schedule_id)
    schedules_of(filters.tenant).pause(schedule_id, note, until=until)
    record, now = _afterwards(filters.tenant, schedule_id)
    if as_json:
        print_json(cells.schedule_json(current_store(), record, now))
    else:
        ending = "" if until is None else f" until {wording.when(until, now, summaries.shown_zone(record))}"
        say(f"Paused {named(filters.tenant, schedule_id)}{ending}.{_still_running(record)}")


@verb("resume", "resume sync\nresume report --tenant acme\nresume --prefix sync: --all-tenants")
@id_or_filters
@who_and_why_options
@json_option
def resume(schedule_id: str | None, note: str | None, yes: bool, dry_run: bool, as_json: bool, **chosen: Any) -> None:
    """Resume a schedule, skipping the slots that it missed. If it is waiting to retry, retry now."""
    filters = Filters(**chosen)
    if not names_one(schedule_id, filters, dry_run):
        sweep = Sweep(
            "resume",
            "Resumed",
            lambda record: ACTIONS["resume"].is_possible(record) or ACTIONS["resend"].is_possible(record),
            lambda batch, each: batch.resume(each, note=note),
        )
        sweep_over(filters, sweep, yes=yes, dry_run=dry_run, as_json=as_json)
    before, name = existing(current_store(), filters.tenant, schedule_id), named(filters.tenant, schedule_id)
    schedules_of(filters.tenant).resume(schedule_id, note=note)
    record, now = _afterwards(filters.tenant, schedule_id)
    if as_json:
        print_json(cells.schedule_json(current_store(), record, now))
    elif retry_at(before) is not None:
        say(f"Retrying {name} now.")
    else:
        outcome = f"Resumed {name}." if before.state == "paused" else f"{name} was not paused."
        say(f"{outcome} {summaries.next_run_sentence(record, now)}")


@verb("cancel", "cancel account-expiry:37\ncancel report --tenant acme --yes\ncancel --prefix promo: --dry-run")
@id_or_filters
@who_and_why_options
@json_option
def cancel(schedule_id: str | None, note: str | None, yes: bool, dry_run: bool, as_json: bool, **chosen: Any) -> None:
    """Cancel a schedule: nothing of it starts afterwards, not even a run that is in the queue.

    Its history stays. Exits 1 if there was nothing to stop.
    """
    filters = Filters(**chosen)
    if not names_one(schedule_id, filters, dry_run):
        sweep = Sweep(
            "cancel",
            "Cancelled",
            ACTIONS["cancel"].is_possible,
            lambda batch, each: batch.cancel(each, note=note),
            lambda has_stopped: None if has_stopped else "It has started or ended.",
        )
        sweep_over(filters, sweep, yes=yes, dry_run=dry_run, as_json=as_json)
    tenant = filters.tenant
    before, name = existing(current_store(), tenant, schedule_id), named(tenant, schedule_id)
    _confirm(f"Cancel {name}? Unlike a pause, this can't be undone.", yes)
    has_stopped = schedules_of(tenant).cancel(schedule_id, note=note)
    if as_json:
        print_json({"id": schedule_id, "tenant": tenant, "cancelled": has_stopped})
    elif has_stopped:
        say(f"Cancelled {name}.{_still_running(before)}")
    elif before.state in ("cancelled", "finished"):
        say(f"Nothing to stop: {name} is already {before.state}.")
    else:
        say(f"Too late: {name} has started or ended. No retry or rerun will follow.")
    exit_with(0 if has_stopped else EXIT_NO)


@verb("delete", "delete old-report\ndelete nightly --set-aside")
@id_argument
@click.option("--set-aside", is_flag=True, help="Dismiss only the set-aside record of this id; a live one stays.")
@tenant_option
@yes_option
@json_option
def delete(schedule_id: str, set_aside: bool, tenant: str | None, yes: bool, as_json: bool) -> None:
    """Cancel a schedule, and forget it and its history. One that code still declares then starts afresh."""
    store, name = current_store(), named(checked_tenant(tenant), known_id(schedule_id))
    has_set_aside = gauges.set_aside_as(store, tenant, schedule_id) is not None
    if set_aside:
        if not has_set_aside:
            raise Complaint(f"No record of {name} is set aside. `txsched doctor` lists those that are.")
        _confirm(f"Dismiss the set-aside record of {name}? Its bytes will be gone.", yes)
        queries.forget_set_aside(store, tenant, schedule_id)
        outcome = f"Dismissed the set-aside record of {name}."
    else:
        (found,) = stored_by_id(store, [schedule_id], tenant)
        if not found.stamp and not has_set_aside:
            raise not_found(store, tenant, schedule_id)
        _confirm(f"Delete {name} and its history? This can't be undone.", yes)
        schedules_of(tenant).delete(schedule_id)
        comes_back = found.record is not None and is_declared(found.record)
        outcome = f"Deleted {name}." + (" Code declares it, so beat will start it afresh." if comes_back else "")
    if as_json:
        print_json({"id": schedule_id, "tenant": tenant, "deleted": True})
    else:
        say(outcome)


@verb("delete-all", "delete-all --tenant acme --dry-run\ndelete-all --tenant acme")
@click.option("--tenant", metavar="NAME", required=True, help="The tenant who leaves.")
@yes_option
@dry_run_option
@json_option
def delete_all(tenant: str, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Delete a tenant's schedules with their history and arguments, its calendars and its hold.

    It works in steps, so if it is interrupted, run it again.
    """
    schedules, matched, deleted = schedules_of(tenant), Search(checked_tenant(tenant)).count(current_store()), 0
    what = f"{counted(matched, 'schedule')} of tenant {shown(tenant)}"
    if not dry_run:
        if not yes:
            ask(f"Delete {what}, with their history, and its calendars? This can't be undone.")
        deleted = schedules.delete_all()
    if as_json:
        print_json({"tenant": tenant, "matched": matched, "deleted": deleted, "dry_run": dry_run})
    elif dry_run:
        say(f"Would delete {what}. Nothing was changed.")
    else:
        say(f"Deleted {counted(deleted, 'schedule')} of tenant {shown(tenant)}.")


def _afterwards(tenant: str | None, schedule_id: str) -> tuple[Record, datetime]:
    store = current_store()
    return existing(store, tenant, schedule_id), store.now()


def _still_running(record: Record) -> str:
    return " A run that had started goes on to its end." if any(run.phase == "running" for run in record.runs) else ""


def _confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin is not None and sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)
