"""One verb for every schedule that meets some filters: count, ask, then change them a batch at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NoReturn, TypeGuard

import click

from celery_txsched.cli.common import EXIT_NO, current_store, exit_with, options, schedules_of
from celery_txsched.cli.filters import Filters, Unreadable, filter_options
from celery_txsched.cli.terminal import print_json, say, text, with_progress
from celery_txsched.client.batch import Batch
from celery_txsched.errors import StoreUnavailable
from celery_txsched.protocol.record import Record
from celery_txsched.service.search import Search
from celery_txsched.service.wording import counted, named
from celery_txsched.store import queries
from celery_txsched.store.queries import Name

_BATCH = 200
_MOST_NAMED = 10

yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be changed, and change nothing.")
id_or_filters = options(
    click.argument("schedule_id", metavar="[ID]", required=False), filter_options, yes_option, dry_run_option
)


@dataclass(frozen=True)
class Sweep:
    """A verb, as it is used on many schedules."""

    verb: str
    done: str
    applies_to: Callable[[Record], bool]
    send: Callable[[Batch, str], Future[Any]]
    # Why an answer means that nothing was done, if it does.
    objection_to: Callable[[Any], str | None] = lambda _: None


def names_one(schedule_id: str | None, filters: Filters, dry_run: bool) -> TypeGuard[str]:
    """Whether the command is about one schedule. Raises unless it has either an id or filters."""
    if any(given is not None and not given.strip() for given in (filters.prefix, filters.search)):
        # As when a shell's variable is unset.
        raise click.UsageError("--prefix or --search is empty, and would match every id. Give some text.")
    if schedule_id is None:
        if filters.are_narrowing or filters.all_tenants or filters.tenant is not None:
            return False
        raise click.UsageError("Give an ID, or filters such as --prefix, --failing or --state active.")
    if filters.are_narrowing or filters.all_tenants:
        raise click.UsageError("An ID goes with no filter but --tenant. Give the ID or the filters.")
    if dry_run:
        raise click.UsageError("--dry-run goes with filters. To look at one schedule, use `txsched show ID`.")
    return True


def ask(question: str) -> None:
    """Unlike a change of one schedule, this asks a script too: a filter that is wrong may match everything."""
    if not sys.stdin.isatty():
        say(text("To go on without a question, add --yes.", "dim"), stderr=True)
    click.confirm(question, abort=True, err=True)


def sweep_over(filters: Filters, sweep: Sweep, *, yes: bool, dry_run: bool, as_json: bool) -> NoReturn:
    """Ends the command, with status 1 if the store refused any schedule."""
    search, unreadable = filters.as_search(), Unreadable()
    records = with_progress(unreadable.readable(search.stored(current_store())), "Counting")
    names = [Name(record.tenant, record.id) for record in records if sweep.applies_to(record)]
    unreadable.warn("Left out")
    if Search(search.tenant, search.all_tenants).leaves_tenants_out(current_store()):
        say(text("Tenants' schedules are left out. Add --tenant or --all-tenants.", "yellow"), stderr=True)
    changed, refused = 0, list[tuple[Name, str]]()
    if names and not dry_run:
        if not yes:
            _print_names(names, _MOST_NAMED, stderr=True)
            ask(f"{sweep.verb.capitalize()} {counted(len(names), 'schedule')}?")
        changed, refused = _change(names, search, sweep)
    if as_json:
        listed = {"schedules": [name._asdict() for name in names]} if dry_run else {}
        reasons = [{**name._asdict(), "reason": reason} for name, reason in refused]
        print_json({"matched": len(names), "changed": changed, "refused": reasons, "dry_run": dry_run, **listed})
    elif not names:
        say(f"Nothing to {sweep.verb}: no schedule matches that it could apply to.")
    elif dry_run:
        _print_names(names, len(names), stderr=False)
        say(f"Would {sweep.verb} {counted(len(names), 'schedule')}. Nothing was changed.")
    else:
        _print_outcome(sweep, len(names), changed, refused)
    exit_with(EXIT_NO if refused else 0)


def _change(names: Sequence[Name], search: Search, sweep: Sweep) -> tuple[int, list[tuple[Name, str]]]:
    changed, refused = 0, []
    try:
        for name, objection in with_progress(_answers(names, search, sweep), sweep.verb.capitalize(), len(names)):
            if objection is None:
                changed += 1
            else:
                refused.append((name, objection))
    except StoreUnavailable as error:
        so_far = f"{sweep.done} at least {changed:,} of {len(names):,} before that. Run the command again for the rest."
        raise StoreUnavailable(f"{error} {so_far}") from None
    return changed, refused


def _answers(names: Sequence[Name], search: Search, sweep: Sweep) -> Iterator[tuple[Name, str | None]]:
    for start in range(0, len(names), _BATCH):
        # They are read again, since the question may have stood for a while.
        records = queries.records_of(current_store(), names[start : start + _BATCH])
        wanted = (record for record in records if search.matches(record) and sweep.applies_to(record))
        for tenant, own in groupby(wanted, key=lambda record: record.tenant):
            with schedules_of(tenant).batch() as batch:
                futures = {record.id: sweep.send(batch, record.id) for record in own}
            for schedule_id, future in futures.items():
                error = future.exception()
                yield Name(tenant, schedule_id), str(error) if error else sweep.objection_to(future.result())


def _print_names(names: Sequence[Name], most: int, *, stderr: bool) -> None:
    lines = [f"  {named(*name)}" for name in names[:most]]
    click.echo("\n".join(text(line).plain for line in lines), err=stderr)
    if len(names) > most:
        say(f"  and {len(names) - most:,} more, which --dry-run lists.", stderr=stderr)


def _print_outcome(sweep: Sweep, matched: int, changed: int, refused: Sequence[tuple[Name, str]]) -> None:
    passed = matched - changed - len(refused)
    say(f"{sweep.done} {counted(changed, 'schedule')}." + (f" {passed:,} more no longer matched." if passed else ""))
    for name, reason in refused[:_MOST_NAMED]:
        say(f"  Not {named(*name)}: {reason}")
    if len(refused) > _MOST_NAMED:
        say(f"  Nor {len(refused) - _MOST_NAMED:,} more, which --json lists.")
