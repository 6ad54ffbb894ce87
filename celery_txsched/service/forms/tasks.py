"""Which tasks a page may schedule, and which parts of a call it may show and change."""

from __future__ import annotations

import inspect
from fnmatch import fnmatchcase
from threading import Lock
from typing import Any
from weakref import WeakSet

from celery import Celery

from celery_txsched.celery_compat import import_task_modules
from celery_txsched.errors import InvalidSchedule, SettingsError, shown
from celery_txsched.service.calls.arguments import check_arguments
from celery_txsched.service.calls.launcher import LAUNCH_TASK
from celery_txsched.service.calls.options import check_options
from celery_txsched.service.forms.text import json_from
from celery_txsched.service.redaction import signatures_in
from celery_txsched.service.summaries import call_of
from celery_txsched.service.verbs import Origin
from celery_txsched.service.views import Schedule

# Not ``link`` and its kin, nor ``headers``, which can name a task: either would run one that is not editable.
OPTIONS = ("priority", "expires", "time_limit", "soft_time_limit", "exchange", "routing_key", "ignore_result")
# These run whichever task their arguments name, so no glob lets them in.
_BUILT_IN = ("celery.", "txsched.")

_loaded: WeakSet[Celery] = WeakSet()
_loading = Lock()


def import_tasks(app: Celery) -> None:
    try:
        import_task_modules(app)
    except ImportError as error:
        fix = "Check its `imports` and `include`."
        raise SettingsError(f"The app's task modules can't be imported: {error}. {fix}") from None
    app.finalize(auto=True)


def load_tasks(app: Celery) -> None:
    """A web process has imported only the tasks that it happens to send."""
    with _loading:
        if app not in _loaded:
            import_tasks(app)
            _loaded.add(app)


def is_editable(origin: Origin, task: str) -> bool:
    patterns = origin.store.settings.editable_tasks
    if task.startswith(_BUILT_IN):
        return task in (patterns or ())
    return patterns is None or any(task == pattern or fnmatchcase(task, pattern) for pattern in patterns)


def task_choices(origin: Origin) -> tuple[tuple[str, str], ...]:
    """Each name, and the name with its parameters."""
    load_tasks(origin.app)
    tasks = origin.app.tasks
    return tuple((name, name + _parameters(tasks[name])) for name in sorted(tasks) if is_editable(origin, name))


def _parameters(task: Any) -> str:
    """Without their defaults, which may be secrets."""
    try:
        parameters = inspect.signature(task.run).parameters.values()
    except (TypeError, ValueError):
        return ""
    bare = (each.replace(annotation=each.empty, default=each.empty) for each in parameters)
    marks = ("" if each.default is each.empty else "=…" for each in parameters)
    return f"({', '.join(f'{each}{mark}' for each, mark in zip(bare, marks, strict=True))})"


def why_task_is_barred(origin: Origin, schedule: Schedule) -> str | None:
    """A chain, group or chord stands for its members."""
    members = [each["task"] for each in signatures_in(schedule.args) if not each.get("subtask_type")]
    for task in members if schedule.task == LAUNCH_TASK and members else [schedule.task]:
        if not is_editable(origin, str(task)):
            return f"Its task {shown(task)} is not among txsched_editable_tasks, so it can't be edited on a page."
    return None


def is_hidden(schedule: Schedule, part: str) -> bool:
    """Whether ``argsrepr`` or ``kwargsrepr`` hides any of its "args" or "kwargs", at any depth."""
    return repr(getattr(call_of(schedule), part)) != repr(getattr(schedule, part))


def options_from(typed: str) -> dict[str, Any]:
    options: dict[str, Any] = json_from(typed, dict)
    for name in options:
        if name not in OPTIONS:
            raise InvalidSchedule(f"A page can't set the option {shown(name)}. Choose from: {', '.join(OPTIONS)}.")
    check_options(options)
    return options


def queue_from(typed: str) -> dict[str, Any]:
    check_options(options := {"queue": typed})
    return options


def check_fit(origin: Origin, task: str, args: list[Any], kwargs: dict[str, Any], *, has_secrets: bool) -> None:
    load_tasks(origin.app)
    try:
        check_arguments(origin.app, task, args, kwargs)
    except InvalidSchedule:
        if has_secrets:  # The reason may quote them.
            raise InvalidSchedule(f"With those that are hidden, the arguments don't fit the task {task!r}.") from None
        raise
