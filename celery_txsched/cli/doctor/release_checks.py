"""What an earlier release would pass over, refuse or ignore in this store and this app.

An error is something that would stop a schedule. A warning is something that would only be lost.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from celery import Celery

from celery_txsched.beat.scheduler import code_of
from celery_txsched.cadences.cron.expression import parsed
from celery_txsched.cli.doctor import outbox_checks
from celery_txsched.cli.doctor.finding import Finding, some
from celery_txsched.declare.handles import async_functions
from celery_txsched.declare.periodic import cron_texts
from celery_txsched.errors import CadenceError
from celery_txsched.protocol.features import FORMAT_2, needs_of
from celery_txsched.protocol.record import Record
from celery_txsched.rules.schedule import settled
from celery_txsched.service.calls.carried import context_in
from celery_txsched.service.calls.launcher import LAUNCH_TASK
from celery_txsched.service.calls.payload import decode_payload
from celery_txsched.service.cautions import ScheduleWarning
from celery_txsched.service.search import Search
from celery_txsched.service.wording import counted, hold_sentence, named
from celery_txsched.settings import given_settings
from celery_txsched.signals import schedule_failing, schedule_recovered
from celery_txsched.store import gauges, holds, limits, queries
from celery_txsched.store.codec import NewerFormat, UnreadableRecord
from celery_txsched.store.store import Store

_OPTIONS_IN_SECONDS = ("expires", "countdown", "time_limit", "soft_time_limit")
_USUAL_FIX = "Edit that out of each, or delete it and place it again."
_FIXES = {
    "ext:overrides": "Put each override in the code, or `txsched revert` it.",
    "ext:paused-until": "Pause each again without an end, or resume it.",
    **dict.fromkeys(("ext:throttle", "ext:brought-forward", "ext:permits", "run:arguments"), "Let their runs end."),
}
_SETTINGS_SINCE_1_0 = (
    *("txsched_carried_headers", "txsched_calendars", "txsched_limits"),
    *("txsched_editable_tasks", "txsched_outboxes"),
)


@dataclass
class Losses:
    """The names of the stored schedules that an earlier release would treat otherwise."""

    examined: int = 0
    # By the features that it lacks, and whether the schedule has anything left to run.
    passed_over: defaultdict[tuple[tuple[str, ...], bool], list[str]] = field(default_factory=lambda: defaultdict(list))
    with_links: list[str] = field(default_factory=list)
    with_carried_headers: list[str] = field(default_factory=list)


def losses_in(store: Store, features: frozenset[str]) -> Losses:
    """It reads every record, since one that is missed would stop in silence."""
    losses = Losses()
    for name, record, problem, _ in Search(all_tenants=True).stored(store):
        if isinstance(problem, NewerFormat):
            losses.examined += 1
            losses.passed_over[tuple(sorted({FORMAT_2, *problem.features} - features)), True].append(named(*name))
        elif record is not None:
            is_live = not settled(record) or bool(record.runs)
            losses.examined += is_live
            if lacking := needs_of(record) - features:
                losses.passed_over[tuple(sorted(lacking)), is_live].append(named(*name))
            elif is_live:
                _note_context(store, record, losses)
    return losses


def _note_context(store: Store, record: Record, losses: Losses) -> None:
    try:
        context = context_in(decode_payload(queries.body_of(store, record.tenant, record.call))[2] or {})
    except (UnreadableRecord, ValueError):
        return
    if context is not None and context.links:
        losses.with_links.append(named(record.tenant, record.id))
    if context is not None and context.headers:
        losses.with_carried_headers.append(named(record.tenant, record.id))


def findings(app: Celery, store: Store, release: str, losses: Losses) -> Iterator[Finding]:
    for (features, is_live), names in sorted(losses.passed_over.items()):
        problem = (
            f"Release {release} would pass over {counted(len(names), 'schedule' if is_live else 'settled schedule')} "
            f"for want of {', '.join(features)}: {some(names)}."
        )
        if is_live:
            yield Finding("error", "passed-over", problem, _fix_for(features))
        else:
            yield Finding("warning", "passed-over", problem, "Delete them first, or it can't show or reuse their ids.")
    if release.split(".")[:2] == ["1", "0"]:
        yield from _context_in_1_0(losses)
        yield from _operations_in_1_0(app, store)
        yield from _settings_in_1_0(app, store)
        yield from outbox_checks.in_release_1_0(store)
        yield from _code_in_1_0(app)


def _fix_for(features: tuple[str, ...]) -> str:
    fixes = [_FIXES.get(feature, _USUAL_FIX) for feature in features if feature != FORMAT_2]
    return " ".join(dict.fromkeys(fixes)) or _USUAL_FIX


def _context_in_1_0(losses: Losses) -> Iterator[Finding]:
    if names := losses.with_links:
        problem = f"Release 1.0 would not link runs to their placer's trace, for {some(names)}."
        yield Finding("warning", "ignored-links", problem, "Nothing needs doing: the links stay stored.")
    if names := losses.with_carried_headers:
        problem = f"Release 1.0 would let beat's receivers overwrite the headers carried by {some(names)}."
        fix = "If a run depends on them, as on a tenant's schema, disconnect those receivers in beat."
        yield Finding("warning", "overwritten-headers", problem, fix)


def _operations_in_1_0(app: Celery, store: Store) -> Iterator[Finding]:
    for hold in (standing := holds.in_force(store, store.now())):
        problem = f"Release 1.0 would ignore a hold, and never fire what that has put aside. {hold_sentence(hold)}"
        yield Finding("error", "ignored-hold", problem, "Release it, and wait until `txsched status` shows no lag.")
    if not standing and gauges.has_shelved(store):
        problem = "Release 1.0 would never fire what a hold has put aside, and no beat has yet brought back."
        yield Finding("error", "ignored-hold", problem, "Let a beat of this release run after the hold has ended.")
    if names := [named(None, name) for name in limits.all_terms(store)]:
        problem = f"Release 1.0 has no limits, and would refuse an export that has them: {some(names)}."
        yield Finding("warning", "ignored-limit", problem, "Take them out of their schedules, and delete them.")
    if schedule_failing.has_listeners(app) or schedule_recovered.has_listeners(app):
        problem = "Release 1.0 has no celery_txsched.signals, so the code that connects to them can't be imported."
        yield Finding("error", "refused-code", problem, "Remove the receivers, and alert on txsched_failing.")


def _settings_in_1_0(app: Celery, store: Store) -> Iterator[Finding]:
    # It refuses the name, whatever the value.
    for name in _SETTINGS_SINCE_1_0:
        if any(isinstance(key, str) and key.lower().endswith(name) for key in app.conf):
            problem = f"Release 1.0 would not start: it does not know the setting {name}."
            yield Finding("error", "refused-setting", problem, "Remove the setting.")
    if any(store.calendars.keys(None, all_tenants=True)):
        problem = "Release 1.0 would refuse an export of this store, since it has calendars."
        yield Finding("warning", "refused-export", problem, "Delete the calendars, or remove their lines.")
    settings = store.settings
    if set(settings.namespace) & set("{} "):
        problem = f"Release 1.0 would not start: it allows no braces or spaces in the namespace {settings.namespace!r}."
        yield Finding("error", "refused-setting", problem, "Export, and import into a namespace without them.")
    fix = f"Set txsched_url = {settings.safe_url!r}, with its credentials and options."
    if settings.former is not None and not settings.former.is_in_use:
        problem = f"Release 1.0 would look for the store at {settings.former.location.safe_url}, and find no schedule."
        yield Finding("error", "other-store", problem, fix)
    elif "url" not in given_settings(app) and "://" not in str(app.conf.broker_write_url):
        yield Finding("error", "other-store", "Release 1.0 would not start: it needs the broker as a URL.", fix)


def _code_in_1_0(app: Celery) -> Iterator[Finding]:
    # Before the code is read as beat reads it, which puts seconds in place of each timedelta.
    entries = app.conf.beat_schedule or {}
    if names := [named(None, name) for name, entry in entries.items() if _has_timedelta(entry)]:
        problem = f"Release 1.0 would not read a timedelta among the options as seconds, in {some(names)}."
        yield Finding("error", "refused-code", problem, "Give a number of seconds.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScheduleWarning)
        code = code_of(app)
    if names := [
        named(None, name) for name in code.entries if code.declarations[name].definition.call.task == LAUNCH_TASK
    ]:
        problem = f"Release 1.0 can't launch a group or chain from add_periodic_task, as in {some(names)}."
        yield Finding("error", "refused-code", problem, "Schedule a task that sends the canvas.")
    if names := sorted(async_functions(app)):
        problem = f"Release 1.0 refuses async def under @periodic or @handles at import, as for {some(names)}."
        yield Finding("error", "refused-code", problem, "Make each a plain def that calls asyncio.run.")
    if names := [named(None, name) for name, cron in cron_texts(app) if not _is_plain_cron(cron)]:
        problem = f"Release 1.0 refuses another scheduler's form of cron at import, as in {some(names)}."
        yield Finding("error", "refused-code", problem, "Write the expression and zone that `txsched show` gives.")


def _has_timedelta(entry: object) -> bool:
    options = (entry.get("options") if isinstance(entry, dict) else None) or {}
    return any(isinstance(options.get(name), timedelta) for name in _OPTIONS_IN_SECONDS)


def _is_plain_cron(text: str) -> bool:
    try:
        parsed(text, "cron")
    except CadenceError:
        return False
    return True
