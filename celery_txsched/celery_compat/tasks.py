"""Celery's apps, tasks and schedules, as whoever declares, places or publishes a task needs to see them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from datetime import datetime
from types import FunctionType
from typing import Any, NamedTuple

import celery
from celery import Celery, Task, signals
from celery.app.routes import MapRoute
from celery.local import PromiseProxy, Proxy
from celery.schedules import crontab
from celery.utils.nodenames import anon_nodename
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu import Producer

_VERSION = tuple(celery.VERSION[:2])
# What send_task puts in the header of a task that this process does not know.
UNKNOWN_TASK_IGNORES_RESULT = None if _VERSION >= (5, 7) else False
_CRONTAB_FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")


def unproxied(thing: Any) -> Any:
    """What a stand-in such as ``current_app`` or ``current_task`` stands for. Anything else comes back as it is."""
    return thing._get_current_object() if hasattr(type(thing), "_get_current_object") else thing


def known_task(app: Celery, name: str) -> Task | None:
    # Reading app.tasks would finalize an app whose tasks are still being imported.
    return app._tasks.get(name)


def task_of(app: Celery, signature: Any) -> Task | None:
    return getattr(signature, "_type", None) or known_task(app, signature["task"])


def argument_checker(task: Task) -> Callable[..., None] | None:
    return getattr(task, "__header__", None)


def is_pydantic_wrapper(function: object) -> bool:
    """Celery records ``pydantic=True`` nowhere but in the wrapper that it puts around the function."""
    return bool(getattr(function, "__globals__", {}).get("__name__") == "celery.app.base")


class TaskSource(NamedTuple):
    """What a task is made from. A shared task has no app, and most have no name until an app gives one."""

    app: Celery | None
    name: str | None
    function: Any
    # None where it can't be told: a shared task's options are out of reach.
    is_bound: bool | None = False


def task_source(thing: Any) -> TaskSource | None:
    """Look into a task, or a lazy stand-in for one, without finalizing any app. None for anything else."""
    kind = type(thing)
    if not issubclass(kind, Proxy):
        return TaskSource(thing.app, thing.name, thing.run) if isinstance(thing, Task) else None
    try:
        maker = object.__getattribute__(thing, "_Proxy__local")
    except AttributeError:  # A promise drops its maker once it has been kept.
        return task_source(thing._get_current_object())
    if issubclass(kind, PromiseProxy):
        (function,) = object.__getattribute__(thing, "_Proxy__args")
        options = object.__getattribute__(thing, "_Proxy__kwargs")
        return TaskSource(maker.__self__, options.get("name"), function, bool(options.get("bind")))
    captured = inspect.getclosurevars(maker).nonlocals
    return TaskSource(None, captured["name"], captured["fun"], None)


def made_into_tasks() -> set[int]:
    """The ``id`` of each object that ``@app.task`` or ``@shared_task`` was put on."""
    from celery import _state

    finalizers = filter(inspect.isfunction, list(_state._on_app_finalizers))
    return {id(inspect.getclosurevars(finalizer).nonlocals.get("fun")) for finalizer in finalizers}


def is_stock(method: Any, owner: type) -> bool:
    """Whether this is ``owner``'s method as Celery wrote it: not overridden, and not patched."""
    code = getattr(method, "__code__", None)
    return code is not None and not hasattr(method, "__wrapped__") and code.co_filename == inspect.getfile(owner)


def as_defined(kind: type, name: str) -> Any:
    """A class's attribute, with no wrapper bound. ``inspect.getattr_static`` is too slow to call for each message."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def is_only_watched(function: Any, *modules: str) -> bool:
    """Whether it is Celery's function from one of these modules, with at most Sentry's wrappers or ours around it."""
    # Not __module__ or isinstance: wrappers copy the one, and wrapt's answer the other for what they wrap.
    while type(function) is FunctionType:
        module = function.__globals__.get("__name__", "")
        if not module.startswith(("sentry_sdk.", "celery_txsched.")):
            return module in modules
        function = getattr(function, "__wrapped__", None)
    return False


def execution_options(task: Task) -> dict[str, Any]:
    """What ``apply_async`` starts from."""
    return dict(task._get_exec_options())


def has_custom_sending(task: Task) -> bool:
    """Whether ``apply_async`` does more for this task than check its arguments and call ``send_task``."""
    return bool(
        not is_stock(task.apply_async, Task)
        or not is_stock(task.shadow_name, Task)
        or task.__v2_compat__
        or getattr(task, "_dump_pydantic_arguments", None)
    )


def routes_by_name_alone(app: Celery) -> bool:
    """Whether ``task_routes`` has only maps. A function may route by anything, and expects to see each message."""
    return all(type(router) is MapRoute for router in app.amqp.router.routes)


def message_origin() -> str:
    """The ``origin`` header of what this process sends."""
    return str(anon_nodename())


def stock_beat_marks_messages() -> bool:
    """Whether stock beat sets the header ``celery_beat_task``."""
    return _VERSION >= (5, 7)


def lazy_call(lazy: Any) -> tuple[Any, Any]:
    """The function and the arguments of a ``BeatLazyFunc``."""
    return lazy._func, lazy._func_params


def zone_name(tz: Any) -> Any:
    """The IANA name of one of Celery's zones, if it has one; else the zone itself."""
    return getattr(tz, "key", None) or getattr(tz, "zone", None) or tz


def aware_time(moment: datetime | str) -> datetime:
    """A datetime, or a header's text, as Celery reads it: without a zone of its own it is in UTC."""
    aware: datetime = maybe_make_aware(maybe_iso8601(moment))
    return aware


def crontab_showing(app: Celery, fields: Sequence[str]) -> crontab:
    """A crontab that shows these five fields to a cron monitor, even if Celery can't parse them. Never evaluate it."""
    shown = crontab(app=app)
    for name, text in zip(_CRONTAB_FIELDS, fields, strict=True):
        setattr(shown, f"_orig_{name}", text)
    return shown


def publishing_is_watched() -> bool:
    """Whether any code but ours sees each message that is published, through a signal or a patch of kombu."""
    if not is_only_watched(Producer.publish, "kombu.messaging"):
        return True
    publishing = signals.before_task_publish, signals.after_task_publish, signals.task_sent
    # A receiver that is held weakly has no module.
    modules = [str(getattr(receiver, "__module__", "")) for signal in publishing for _, receiver in signal.receivers]
    return not all(module.startswith("celery_txsched.") for module in modules)
