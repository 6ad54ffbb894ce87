"""``export`` and ``import``."""

from __future__ import annotations

import io
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Any, cast

import click
from celery import Celery
from msgspec import to_builtins

from celery_txsched.beat.scheduler import code_of
from celery_txsched.cli.common import (
    EXIT_MISTAKE,
    EXIT_NO,
    Complaint,
    current_app,
    current_store,
    exit_with,
    json_option,
    verb,
)
from celery_txsched.cli.terminal import print_json, printable, with_progress
from celery_txsched.importers import redbeat, stock_beat
from celery_txsched.importers.entry import SourceUnavailable
from celery_txsched.importers.export import Export
from celery_txsched.importers.move import Move
from celery_txsched.importers.restore import BadLines, Restore
from celery_txsched.importers.results import Result
from celery_txsched.importers.stragglers import SOURCES
from celery_txsched.importers.tenant_pattern import TenantPattern
from celery_txsched.service.ids import checked_tenant
from celery_txsched.service.wording import counted
from celery_txsched.store.registry import store_for

_REDBEAT_RUNS = (
    "Warning: RedBeat holds its lock, so it is running or has just died. What it fires after the import would run "
    "again here. Stop it, and import again before you start a txsched beat."
)
_ROW = "{:<12} {:<21} {:<21} {}"

_tenant_option = click.option("--tenant", metavar="NAME", help="Only this tenant's schedules. The default is all.")


@verb("export", "export backup.jsonl\nexport - --tenant acme | gzip > acme.jsonl.gz")
@click.argument("file")
@_tenant_option
@json_option
def export(file: str, tenant: str | None, as_json: bool) -> None:
    """Write schedules to FILE as JSON Lines; - is standard output.

    The exit status is 1 if a damaged schedule had to be left out.
    """
    if as_json and file == "-":
        raise click.UsageError("The export itself goes to standard output. Leave out --json, or name a file.")
    source = Export(current_store(), checked_tenant(tenant))
    count, left_behind = 0, []
    try:
        with _written_whole(file) as out:
            out.write(source.header())
            out.writelines(source.calendars_and_limits())
            for line in with_progress(source.lines(), "Exporting", source.count()):
                if isinstance(line, Result):
                    left_behind.append(line)
                else:
                    out.write(line)
                    count += 1
    except OSError as error:
        raise Complaint(f"{file!r} can't be written: {error.strerror}. Check the path and the free space.") from None
    if as_json:
        print_json({"exported": count, "left_behind": to_builtins(left_behind)})
    else:
        for result in left_behind:
            click.echo(f"Left behind: {_name(result)}. {printable(result.note)}", err=True)
        click.echo(f"Exported {counted(count, 'schedule')}.", err=True)
    exit_with(EXIT_NO if left_behind else 0)


@verb(
    "import",
    """
    import backup.jsonl
    import edited.jsonl --update
    import --from redbeat --dry-run
    import --from redbeat --tenant-pattern '(?P<tenant>[^:]+):(?P<id>.+)'
    import --from stock-beat celerybeat-schedule
    """,
)
@click.argument("file", required=False)
@click.option("--from", "source", type=click.Choice([*SOURCES, "stock-beat"]), help="Read another scheduler's data.")
@click.option("--dry-run", is_flag=True, help="Show each schedule's next run, and write nothing.")
@click.option("--update", is_flag=True, help="Let the file redefine, pause, resume and cancel ids that exist.")
@click.option("--tenant-pattern", metavar="REGEX", help="With --from: its groups tenant and id split each name.")
@_tenant_option
@json_option
def import_(
    file: str | None,
    source: str | None,
    dry_run: bool,
    update: bool,
    tenant_pattern: str | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Read schedules from FILE (- is standard input), or from another scheduler, whose data is never changed.

    Ids that exist are kept as they are. The exit status is 1 if something was left behind, and 2 if the
    input can't be read or has a bad line.
    """
    if source is None and file is None:
        raise click.UsageError("Give a FILE, - for standard input, or --from.")
    if source is not None and (update or tenant is not None):
        raise click.UsageError("--update and --tenant are for importing an export. Leave them out with --from.")
    if source is None and tenant_pattern is not None:
        raise click.UsageError("--tenant-pattern is for --from. An export names each schedule's tenant itself.")
    if source in SOURCES and file is not None:
        raise click.UsageError(f"--from {source} finds its data through the app's settings. Leave out the FILE.")
    app = current_app(with_tasks=True)
    if source is None:
        results = _from_file(app, str(file), checked_tenant(tenant), update, dry_run)
    else:
        tenants = None if tenant_pattern is None else TenantPattern(tenant_pattern)
        results = _from_scheduler(app, source, file, tenants, dry_run)
    counts: Counter[str] = Counter()
    listed = []
    for result in results:
        counts[result.outcome] += 1
        if dry_run or result.note:
            listed.append(result)
    if as_json:
        print_json({"dry_run": dry_run, "counts": counts, "schedules": to_builtins(listed)})
    else:
        _report(listed, counts, dry_run, hints_at_update=source is None and not update)
    exit_with(EXIT_NO if counts["left behind"] else 0)


def _from_file(app: Celery, file: str, tenant: str | None, update: bool, dry_run: bool) -> Iterator[Result]:
    declared = code_of(app).declarations
    with tempfile.TemporaryFile() as spool:
        restore = Restore(app, store_for(app), spool, tenant)
        try:
            with click.open_file(file, "rb") as opened:
                reader: Any = io.BufferedReader(cast(Any, opened))
                for _ in with_progress(restore.check(reader), "Checking"):
                    pass
                reader.detach()
        except OSError as error:
            raise Complaint(f"{file!r} can't be read: {error.strerror}. Nothing was imported.", EXIT_MISTAKE) from None
        except BadLines as bad:
            for problem in bad.problems:
                click.echo(printable(problem), err=True)
            raise
        yield from with_progress(restore.write(declared, update=update, dry_run=dry_run), "Importing", restore.count)


def _from_scheduler(
    app: Celery, source: str, file: str | None, tenants: TenantPattern | None, dry_run: bool
) -> Iterator[Result]:
    move = Move(store_for(app), source, code_of(app).declarations, dry_run=dry_run, tenants=tenants)
    entries = SOURCES[source](app, move.act.now) if source in SOURCES else stock_beat.entries(app, file)
    try:
        yield from move.results(with_progress(entries, "Importing"))
        if source == "redbeat" and redbeat.is_locked(app):
            click.echo(_REDBEAT_RUNS, err=True)
    except SourceUnavailable as error:
        raise Complaint(str(error), EXIT_MISTAKE) from None


def _report(listed: list[Result], counts: Counter[str], dry_run: bool, *, hints_at_update: bool) -> None:
    if listed:
        click.echo(_ROW.format("Result", "Next run before", "Next run after", "Id"))
    for result in listed:
        after = _time(result.after) if result.after or not result.state else result.state
        click.echo(_ROW.format(result.outcome, _time(result.before), after, _name(result)))
        if result.note:
            click.echo(f"{'':<12} {printable(result.note)}")
    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items())) or "No schedules found"
    click.echo(f"{summary}.{' This was a dry run: nothing was written.' if dry_run else ''}")
    if hints_at_update and counts["kept"]:
        click.echo("Those that were kept exist already. To apply edits to them, add --update.")


def _time(moment: datetime | None) -> str:
    return "-" if moment is None else f"{moment.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def _name(result: Result) -> str:
    return printable(result.id if result.tenant is None else f"{result.id} (tenant {result.tenant})")


@contextmanager
def _written_whole(file: str) -> Iterator[IO[bytes]]:
    """A file takes its name only once it is complete. It is for its owner alone, as arguments may be secret."""
    if file == "-" or (os.path.exists(file) and not stat.S_ISREG(os.stat(file).st_mode)):
        with click.open_file(file, "wb") as stream:
            yield stream
            stream.flush()
        return
    target = Path(file).resolve()
    descriptor, scratch = tempfile.mkstemp(dir=target.parent, prefix=".txsched-export-")
    try:
        with open(descriptor, "wb") as out:
            yield out
            out.flush()
            os.fsync(descriptor)
        os.replace(scratch, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(scratch)
