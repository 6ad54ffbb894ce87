"""``list``: schedules as a table, or as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import click
from rich.table import Column

from celery_txsched.cli import cells
from celery_txsched.cli.common import current_store, json_option, verb
from celery_txsched.cli.filters import Filters, Unreadable, filter_options
from celery_txsched.cli.terminal import console, print_json_array, print_table, say, table, text
from celery_txsched.protocol.record import Record
from celery_txsched.service import summaries, wording
from celery_txsched.service.wording import cadence_in_words
from celery_txsched.store.holds import covers, in_force

_DEFAULT_ROWS = 200
_ROWS_AT_ONCE = 1000
_WIDE_TERMINAL = 160
_NARROW_TERMINAL = 100


@verb(
    "list",
    """
    list
    list --failing --all-tenants
    list --state paused --tenant acme
    list --search invoice --all-tenants
    list --waiting-for vendor --all-tenants
    list --prefix account-expiry: --json
    """,
)
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help=f"At most N; 0 for all. Default: {_DEFAULT_ROWS}; JSON has all.",
)
@json_option
def list_(limit: int | None, as_json: bool, **chosen: Any) -> None:
    """List schedules by tenant and id, with their next run and last result."""
    filters, store, unreadable = Filters(**chosen), current_store(), Unreadable()
    search = filters.as_search()
    now, records = store.now(), unreadable.readable(search.stored(store))
    limit = _DEFAULT_ROWS if limit is None and not as_json else limit
    wanted = islice(records, limit or None)
    if as_json:
        print_json_array(cells.schedule_json(store, record, now) for record in wanted)
    elif not _print_all(wanted, now) and not unreadable:
        say("No schedules match." if filters.are_narrowing else "There are no schedules here.")
    if next(records, None) is not None:
        say(f"These are the first {limit:,}. Narrow the list with --prefix or --state, or raise --limit.", stderr=True)
    elif not as_json and search.leaves_tenants_out(store):
        say(text("Tenants' schedules are left out. Add --tenant or --all-tenants.", "dim"), stderr=True)
    for hold in in_force(store, now):
        if search.all_tenants or covers(hold, search.tenant):
            say(text(wording.hold_sentence(hold), "yellow"), stderr=True)
    unreadable.warn("Not shown")


def _print_all(records: Iterator[Record], now: datetime) -> bool:
    has_any = False
    while some := list(islice(records, _ROWS_AT_ONCE)):
        has_any = True
        (_print_wide if console().width >= _WIDE_TERMINAL else _print_narrow)(some, now)
    return has_any


def _id_column(records: Sequence[Record], widest: int) -> Column:
    """Ids get copied, so the other columns wrap first."""
    needed = max(text(name).cell_len for record in records for name in ("Id", record.id, f"of {record.tenant or ''}"))
    return Column("Id", width=min(needed, widest), overflow="fold")


def _print_wide(records: Sequence[Record], now: datetime) -> None:
    tenants = ["Tenant"] if any(record.tenant for record in records) else []
    state, zone, next_run = (Column(name, no_wrap=True) for name in ("State", "Zone", "Next run"))
    ids = _id_column(records, console().width // 4)
    made = table(*tenants, ids, state, "Task", "Cadence", zone, next_run, "Last result", "Why")
    for record in records:
        made.add_row(
            *(text(record.tenant or "-") for _ in tenants),
            text(record.id, "bold"),
            cells.state(record),
            text(record.call.task),
            text(cadence_in_words(record.cadence)),
            text(wording.zone_of(record.cadence) or "-"),
            cells.next_run(record, now),
            cells.last_result(record, now, ", "),
            text(cells.reason(record, now)),
        )
    print_table(made)


def _print_narrow(records: Sequence[Record], now: datetime) -> None:
    """The tenant goes under the id, the zone with the cadence, and the reasons below the table."""
    width = console().width
    next_run = Column("Next run", max_width=9 if width < _NARROW_TERMINAL else None, overflow="fold")
    made = table(_id_column(records, width // 3), Column("State", no_wrap=True), "Cadence", next_run, "Last result")
    for record in records:
        name = text(record.id, "bold")
        if record.tenant is not None:
            name = name + "\n" + text(f"of {record.tenant}", "not bold dim")
        cadence = text(cadence_in_words(record.cadence))
        if zone := wording.zone_of(record.cadence):
            cadence = cadence + ", " + text(zone, "dim")
        times = cells.next_run(record, now), cells.last_result(record, now, "\n")
        made.add_row(name, cells.state(record), cadence, *times)
    print_table(made)
    print_reasons(records, "Why")


def print_reasons(records: Sequence[Record], title: str) -> None:
    reasons, now = table(Column(max_width=30, overflow="fold"), ""), current_store().now()
    for record in records:
        if reason := cells.reason(record, now):
            name = text(record.id) + text("" if record.tenant is None else f" of {record.tenant}", "dim")
            reasons.add_row(name, text(reason, "red" if summaries.why_failing(record) else "yellow"))
    if reasons.row_count:
        print_table(reasons, title)
