"""``hold`` and ``release``."""

from __future__ import annotations

from datetime import datetime, timedelta

import click

from celery_txsched.cli.common import (
    EXIT_NO,
    by_option,
    current_store,
    end_from,
    exit_with,
    json_option,
    options,
    say_warning,
    schedules_of,
    until_options,
    verb,
)
from celery_txsched.cli.filters import chosen_tenant
from celery_txsched.cli.terminal import print_json, say, text
from celery_txsched.errors import shown
from celery_txsched.service import wording
from celery_txsched.service.forms.holds import standing_hold
from celery_txsched.service.search import Search

_scope_options = options(
    click.option("--tenant", metavar="NAME", help="This tenant. Default: the schedules of no tenant."),
    click.option("--all-tenants", is_flag=True, help="The whole namespace."),
)


@verb("hold", "hold --all-tenants --note 'Database migration' --for 2h\nhold --tenant acme --note 'Unpaid' --by dana")
@click.option("--note", metavar="TEXT", help="Why, for whoever finds nothing running.")
@until_options
@_scope_options
@by_option
@json_option
def hold(
    note: str | None,
    until: datetime | None,
    span: timedelta | None,
    tenant: str | None,
    all_tenants: bool,
    as_json: bool,
) -> None:
    """Let nothing start until it is released. Queued runs wait too, and running ones finish.

    No schedule's own state changes. Holding again replaces the note and the end.
    """
    schedules, store = schedules_of(chosen_tenant(tenant, all_tenants)), current_store()
    former = standing_hold(schedules, all_tenants=all_tenants)
    made = schedules.hold(note, until=end_from(until, span), all_tenants=all_tenants)
    if as_json:
        print_json(wording.as_json(made))
    else:
        say(wording.hold_sentence(made))
    if former is not None:
        say_warning(f"This replaces a hold, so one release ends both. {wording.hold_sentence(former)}")
    if tenant is not None and not Search(tenant).count(store):
        say_warning(f"Tenant {shown(tenant)} has no schedules. Check its name.")
    if Search(tenant, all_tenants).leaves_tenants_out(store):
        say(text("Tenants' schedules go on. To hold those too, add --all-tenants.", "yellow"), stderr=True)


@verb("release", "release --all-tenants\nrelease --tenant acme")
@_scope_options
@by_option
@json_option
def release(tenant: str | None, all_tenants: bool, as_json: bool) -> None:
    """End a hold. One-shots then run, and each recurring schedule runs once for what it missed.

    A tenant's hold and the namespace's are released apart. Exits 1 if there was no such hold.
    """
    schedules = schedules_of(chosen_tenant(tenant, all_tenants))
    is_released = schedules.release(all_tenants=all_tenants)
    others = schedules.holds()
    if as_json:
        print_json(wording.as_json({"released": is_released, "holds": others}))
    else:
        say("Released." if is_released else "There is no such hold.", " Still in force:" if others else "")
        for other in others:
            say(f"  {wording.hold_sentence(other)}")
    exit_with(0 if is_released else EXIT_NO)
