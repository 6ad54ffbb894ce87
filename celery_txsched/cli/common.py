"""What every verb shares: its app, its options and their types, its exit statuses, and errors without a traceback."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime, timedelta
from functools import reduce
from typing import IO, Any, NoReturn

import click
from celery import Celery

from celery_txsched.cadences.times import as_instant
from celery_txsched.cli.terminal import printable
from celery_txsched.client.context import acting_user
from celery_txsched.client.schedules import Schedules
from celery_txsched.errors import InvalidSchedule, SettingsError, StoreUnavailable, TxSchedError, shown
from celery_txsched.service.cautions import ScheduleWarning
from celery_txsched.service.forms.outbox import OutboxUnavailable
from celery_txsched.service.forms.tasks import import_tasks
from celery_txsched.service.forms.text import duration_from, every_from, json_from
from celery_txsched.store.registry import store_for
from celery_txsched.store.store import Store

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# The answer is no: unhealthy, not found, too late.
EXIT_NO = 1
# The command or the settings are wrong, as with click's own usage errors. Nothing was changed.
EXIT_MISTAKE = 2
# Redis did not answer. A change may or may not have been stored.
EXIT_UNAVAILABLE = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
tenant_option = click.option("--tenant", metavar="NAME", help="Use this tenant's schedules.")
id_argument = click.argument("schedule_id", metavar="ID")


def options(*declared: Decorator) -> Decorator:
    """Several options as one decorator, in the order of the help."""
    return lambda command: reduce(lambda made, option: option(made), reversed(declared), command)


def _typed(read: Callable[[str], Any], metavar: str) -> dict[str, Any]:
    def convert(given: str) -> Any:
        try:
            return read(given)
        except InvalidSchedule as error:
            raise click.BadParameter(str(error)) from None

    return {"type": convert, "metavar": metavar}


def _time(given: str) -> datetime:
    try:
        return as_instant(given, "time")
    except InvalidSchedule as error:
        cause = str(error).removeprefix(f"time={shown(given)} ").partition(". ")[0]
        fix = "Give a time such as 2027-06-30T08:00Z or '2027-06-30 10:00+02:00', with your zone's offset."
        raise click.BadParameter(f"{shown(given)} {cause}. {fix}") from None


DURATION = _typed(duration_from, "DURATION")
EVERY = _typed(every_from, "DURATION")
TIME = _typed(_time, "TIME")
JSON_ARRAY = _typed(lambda given: json_from(given, list), "JSON")
JSON_OBJECT = _typed(lambda given: json_from(given, dict), "JSON")

until_options = options(
    click.option("--until", **TIME, help="End by itself at this time."),
    click.option("--for", "span", **DURATION, help="End by itself this long from now."),
)


def end_from(until: datetime | None, span: timedelta | None) -> datetime | None:
    """The time that `until_options` give."""
    if span is None:
        return until
    if until is not None:
        raise click.UsageError("--until and --for both set the end. Give one of them.")
    return current_store().now() + span


def _act_as(context: click.Context, _: click.Parameter, name: str | None) -> None:
    if name:
        token = acting_user.set(printable(name[:200]))
        context.find_root().call_on_close(lambda: acting_user.reset(token))


by_option = click.option(
    "--by", metavar="NAME", callback=_act_as, expose_value=False, help="Who is doing this. Default: user@host."
)
who_and_why_options = options(by_option, click.option("--note", metavar="TEXT", help="Why, for the log of changes."))


class Complaint(click.ClickException):
    """Ends a verb with a message on standard error."""

    def __init__(self, message: str, status: int = EXIT_NO) -> None:
        super().__init__(message)
        self.exit_code = status  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"Error: {printable(self.message)}", file=file, err=True)


class Verb(click.Command):
    """Turns this package's errors into a message and an exit status, and ends its help with examples."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.epilog:
            with formatter.section("Examples"):
                for line in inspect.cleandoc(self.epilog).splitlines():
                    formatter.write(f"  {line}\n" if line.startswith(" ") else f"  celery -A app txsched {line}\n")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _plain_warnings():
                return super().invoke(ctx)
        except (StoreUnavailable, OutboxUnavailable) as error:
            raise Complaint(str(error), EXIT_UNAVAILABLE) from None
        except (InvalidSchedule, SettingsError) as error:
            raise Complaint(str(error), EXIT_MISTAKE) from None
        except TxSchedError as error:
            raise Complaint(str(error)) from None


def say_warning(message: str) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Each of our warnings is one line, whatever the filters say. Others are shown as usual."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if category is ScheduleWarning:
            say_warning(str(message))
        else:
            show_other(message, category, *where, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ScheduleWarning)
        warnings.showwarning = show
        yield


def verb(name: str, examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Each line of ``examples`` follows ``celery -A app txsched``, unless it is indented."""
    return click.command(name, cls=Verb, epilog=examples)


def current_app(*, with_tasks: bool = False) -> Celery:
    """The app that ``celery -A`` names. Task modules can be slow to import, so ask only where they matter."""
    app = click.get_current_context().obj.app
    if with_tasks:
        # What a module prints as it is imported must not end up in our JSON.
        with redirect_stdout(sys.stderr):
            import_tasks(app)
    return app


def current_store() -> Store:
    store = store_for(current_app())
    store.settings.refuse_memory("this command would see an empty one")
    return store


def schedules_of(tenant: str | None, *, with_tasks: bool = False) -> Schedules:
    current_store()  # It refuses a store that no other process would see.
    return Schedules(current_app(with_tasks=with_tasks)).tenant(tenant)


def exit_with(status: int) -> NoReturn:
    click.get_current_context().exit(status)
