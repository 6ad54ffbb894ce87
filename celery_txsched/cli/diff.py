"""``diff``."""

from __future__ import annotations

from collections import Counter

import click
from rich.table import Column
from rich.text import Text

from celery_txsched.beat.scheduler import code_of
from celery_txsched.cli import cells
from celery_txsched.cli.common import EXIT_NO, current_app, current_store, exit_with, json_option, verb
from celery_txsched.cli.differences import Difference, differences
from celery_txsched.cli.showing import policy_value
from celery_txsched.cli.terminal import print_json, print_table, say, table, text
from celery_txsched.client import describe
from celery_txsched.rules.cadence import AnyCadence, Cadence

_STYLES = {"add": "green", "restore": "green", "change": "yellow", "retire": "red", "conflict": "bold red"}


@verb("diff", "diff\ndiff --exit-code --json")
@click.option("--exit-code", is_flag=True, help="Exit 1 if a deploy would change anything.")
@json_option
def diff(exit_code: bool, as_json: bool) -> None:
    """Say what deploying this code would add, change and retire. It changes nothing.

    Exits 1 if a declared id is taken by a schedule that was placed at run time.
    """
    code = code_of(current_app(with_tasks=True))
    found = differences(current_store(), code)
    tally: Counter[str] = Counter(each.action for each in found)
    unchanged = len(code.declarations) - len(found) + tally["retire"]
    if as_json:
        print_json({"differences": [_as_json(each) for each in found], "unchanged": unchanged})
    elif found:
        made = table(Column(no_wrap=True), Column(max_width=32, overflow="fold"), "")
        for each in found:
            lines = Text("\n").join(map(text, _lines(each)))
            made.add_row(text(each.action, _STYLES[each.action]), text(each.id, "bold"), lines)
        print_table(made)
        say()
        counts = (f"{tally[name]:,} {'in' if name == 'conflict' else 'to'} {name}" for name in _STYLES if tally[name])
        say(f"{', '.join(counts)}; {unchanged:,} unchanged.")
    else:
        say(f"A deploy would change nothing: {describe.counted(unchanged, 'declared schedule')}, as stored.")
    exit_with(EXIT_NO if tally["conflict"] or (exit_code and found) else 0)


def _as_json(difference: Difference) -> object:
    fields = {name: {"old": old, "new": new} for name, (old, new) in difference.fields.items()}
    return describe.as_json({**difference._asdict(), "fields": fields})


def _lines(difference: Difference) -> list[str]:
    changed = [f"{name}: {_in_words(old)} -> {_in_words(new)}" for name, (old, new) in difference.fields.items()]
    heading = f"{difference.task}: {cells.cadence_with_zone(difference.cadence)}"
    return [*(changed or [heading]), *([difference.note] if difference.note else [])]


def _in_words(value: object) -> str:
    if isinstance(value, Cadence):
        return f"{value.expression!r} in {value.time_zone}"
    if isinstance(value, AnyCadence):
        return describe.cadence_in_words(value)
    return cells.brief_json(value, 200) if isinstance(value, list | dict) else policy_value(value)
