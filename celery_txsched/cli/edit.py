"""``edit``, ``revert``, ``move`` and ``skip``: changing a part of a schedule."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

import click

from celery_txsched.cli import cells
from celery_txsched.cli.common import (
    DURATION,
    TIME,
    current_store,
    id_argument,
    json_option,
    schedules_of,
    tenant_option,
    verb,
    who_and_why_options,
)
from celery_txsched.cli.definition import cadence_options, call_options, keywords_of, policy_options, with_queue
from celery_txsched.cli.lookup import command_for, existing
from celery_txsched.cli.terminal import print_json, say
from celery_txsched.service import summaries, wording
from celery_txsched.service.views import Schedule, known_options, view_of
from celery_txsched.service.wording import named


@verb(
    "edit",
    """
    edit vendor-sync --every 30m --note 'Vendor asked us to slow down'
    edit report --tenant acme --kwargs '{"region": "eu"}' --if-revision 482913377
    edit vendor-sync --unset grace
    """,
)
@id_argument
@cadence_options
@call_options
@policy_options
@click.option("--continue-on-error/--pause-on-error", default=None, help="When a run fails or is lost.")
@click.option("--unset", metavar="OPTION", multiple=True, help="Put this back to its default. May be repeated.")
@click.option("--if-revision", type=int, metavar="N", help="Only if `show` would still give this revision.")
@tenant_option
@who_and_why_options
@json_option
def edit(
    schedule_id: str,
    queue: str | None,
    unset: tuple[str, ...],
    if_revision: int | None,
    tenant: str | None,
    note: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Change only what is named. Of a schedule from code, that is an override, which stays until `revert`.

    --args, --kwargs and --options each replace all of theirs. Exits 1 if --if-revision is stale.
    """
    schedules, store = schedules_of(tenant, with_tasks=True), current_store()
    record = existing(store, tenant, schedule_id)
    before, changes = view_of(store, record), _changes(values, unset)
    if queue and "options" not in changes:
        if (options := known_options(store, record)) is None:
            raise click.UsageError("Its other options can't be read here, and would be lost. Give them in --options.")
        # Its other options are written back, so they must still be those that were read.
        changes["options"], if_revision = options, before.revision if if_revision is None else if_revision
    if queue:
        changes["options"] = with_queue(changes["options"], queue)
    if not changes:
        raise click.UsageError("Name something to change, such as --every, --args or --grace.")
    after, name = schedules.edit(schedule_id, if_revision=if_revision, note=note, **changes), named(tenant, schedule_id)
    is_same = after.revision == before.revision
    _report(after, f"{name} was like that already." if is_same else f"Edited {name}{_cadence(after)}.", as_json)
    if after.overrides and not as_json:
        undo = command_for("revert", tenant, schedule_id)
        say(f"Overrides of its code: {', '.join(after.overrides)}. They stand until `{undo}`.")


def _changes(values: dict[str, Any], unset: tuple[str, ...]) -> dict[str, Any]:
    changes = keywords_of(values)
    for option in unset:
        name = option.lstrip("-").replace("-", "_")
        name = {"parent": "parents", "pause_on_error": "continue_on_error"}.get(name, name)
        if name not in values:
            raise click.UsageError(f"--unset {option[:40]!r} is not an option with a default. Name one, such as grace.")
        if changes.setdefault(name, None) is not None:
            raise click.UsageError(f"{option!r} is both given and unset. Do one of them.")
    return changes


@verb("revert", "revert vendor-sync --note 'The vendor has recovered'")
@id_argument
@tenant_option
@who_and_why_options
@json_option
def revert(schedule_id: str, tenant: str | None, note: str | None, as_json: bool) -> None:
    """Drop the overrides of a schedule from code, so that it is as the code declares it."""
    store, name = current_store(), named(tenant, schedule_id)
    overrides = view_of(store, existing(store, tenant, schedule_id)).overrides
    after = schedules_of(tenant).revert(schedule_id, note=note)
    _report(after, f"Reverted {name}{_cadence(after)}." if overrides else f"{name} has no override.", as_json)


@verb("move", "move nightly-report --at 2027-06-30T06:00Z\nmove account-expiry:37 --after 7d --note 'Trial extended'")
@id_argument
@click.option("--at", **TIME, help="To this time.")
@click.option("--after", **DURATION, help="To this long from now.")
@tenant_option
@who_and_why_options
@json_option
def move(
    schedule_id: str, at: datetime | None, after: timedelta | None, tenant: str | None, note: str | None, as_json: bool
) -> None:
    """Move the next occurrence, and no other. Slots that it is moved past don't run."""
    if (at is None) == (after is None):
        raise click.UsageError("Give exactly one of --at and --after.")
    existing(current_store(), tenant, schedule_id)
    moved = schedules_of(tenant).move(schedule_id, at=at, after=after, note=note)
    _report(moved, f"Moved {named(tenant, schedule_id)}.", as_json)


@verb("skip", "skip nightly-report --note 'Stocktaking tonight'")
@id_argument
@tenant_option
@who_and_why_options
@json_option
def skip(schedule_id: str, tenant: str | None, note: str | None, as_json: bool) -> None:
    """Skip the next occurrence, and no other. Each call skips one more."""
    existing(current_store(), tenant, schedule_id)
    skipped = schedules_of(tenant).skip(schedule_id, note=note)
    _report(skipped, f"Skipped the next run of {named(tenant, schedule_id)}.", as_json)


def _cadence(schedule: Schedule) -> str:
    return "" if schedule.cadence is None else f": {wording.cadence_with_zone(schedule.cadence)}"


def _report(schedule: Schedule, outcome: str, as_json: bool) -> None:
    store = current_store()
    record, now = existing(store, schedule.tenant, schedule.id), store.now()
    if as_json:
        print_json(cells.schedule_json(store, record, now))
    else:
        say(f"{outcome} {summaries.next_run_sentence(record, now)}")
