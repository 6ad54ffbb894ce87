"""Every private name of Celery, kombu and Flower. `check` fails at start-up if a release has dropped one.

`flower` is imported by its own name, since Flower is optional.
"""

from __future__ import annotations

import celery
from celery import Task
from celery.local import Proxy

from celery_txsched.celery_compat.broker import (
    broker_access,
    memory_backend,
    number_delivery_tags,
    replace_redis_client,
    transport_to,
)
from celery_txsched.celery_compat.task_modules import import_task_modules
from celery_txsched.celery_compat.tasks import (
    UNKNOWN_TASK_IGNORES_RESULT,
    TaskSource,
    argument_checker,
    as_defined,
    aware_time,
    crontab_showing,
    execution_options,
    has_custom_sending,
    is_only_watched,
    is_pydantic_wrapper,
    is_stock,
    known_task,
    lazy_call,
    made_into_tasks,
    message_origin,
    publishing_is_watched,
    routes_by_name_alone,
    stock_beat_marks_messages,
    task_of,
    task_source,
    unproxied,
    zone_name,
)
from celery_txsched.celery_compat.worker import (
    REQUEST_METHODS,
    TRACER,
    Tracer,
    build_tracer,
    discard_quietly,
    execute,
    give_tracer,
    has_own_call,
    has_quorum_queues,
    ignored_trace,
    is_in_pool,
    is_revoked,
    is_stock_tracer,
    is_traced_through_call,
    list_as_under_way,
    name_of_body,
    queue_of,
    request_in,
    request_under_way,
    rerun_despite_result,
    surround,
    tasks_with_own_strategy,
    unrevoke,
    worker_name,
    wrap_request,
    wrap_revoke,
    wrap_tracers,
)
from celery_txsched.errors import SettingsError

__all__ = [
    "UNKNOWN_TASK_IGNORES_RESULT",
    "TaskSource",
    "Tracer",
    "argument_checker",
    "as_defined",
    "aware_time",
    "broker_access",
    "build_tracer",
    "check",
    "crontab_showing",
    "discard_quietly",
    "execute",
    "execution_options",
    "give_tracer",
    "has_custom_sending",
    "has_own_call",
    "has_quorum_queues",
    "ignored_trace",
    "import_task_modules",
    "is_in_pool",
    "is_only_watched",
    "is_pydantic_wrapper",
    "is_revoked",
    "is_stock",
    "is_stock_tracer",
    "is_traced_through_call",
    "known_task",
    "lazy_call",
    "list_as_under_way",
    "made_into_tasks",
    "memory_backend",
    "message_origin",
    "name_of_body",
    "number_delivery_tags",
    "publishing_is_watched",
    "queue_of",
    "replace_redis_client",
    "request_in",
    "request_under_way",
    "rerun_despite_result",
    "routes_by_name_alone",
    "stock_beat_marks_messages",
    "surround",
    "task_of",
    "task_source",
    "tasks_with_own_strategy",
    "transport_to",
    "unproxied",
    "unrevoke",
    "worker_name",
    "wrap_request",
    "wrap_revoke",
    "wrap_tracers",
    "zone_name",
]


def check() -> None:
    """Raise if this release of Celery or kombu lacks a name that is used here. A worker calls it as it connects."""
    from celery import _state
    from celery.app import trace
    from celery.worker import control, state
    from celery.worker.request import Request
    from kombu import Consumer
    from kombu.transport import virtual

    needed: list[tuple[object, str]] = [
        (Task, TRACER),
        (Task, "__v2_compat__"),
        (Task, "_get_exec_options"),
        (trace, "build_tracer"),
        (trace, "task_has_custom"),
        (trace, "trace_ok_t"),
        (trace, "TraceInfo"),
        (_state, "_on_app_finalizers"),
        *((state, name) for name in ("active_requests", "requests", "revoked", "task_ready")),
        (control, "_revoke"),
        (Consumer(None), "_active_tags"),
        (Request, "_already_revoked"),
        (Request, "_apply_result"),
        (Proxy, "_Proxy__local"),
        (Proxy, "_get_current_object"),
        (virtual.Channel, "_next_delivery_tag"),
        (virtual.Channel, "_inplace_augment_message"),
        *((Request, name) for name in REQUEST_METHODS),
    ]
    if missing := [name for owner, name in needed if not hasattr(owner, name)]:
        raise SettingsError(
            f"Celery {celery.__version__} lacks {', '.join(missing)}, which celery-txsched relies on. "
            "Upgrade celery-txsched, or install Celery 5.5 to 5.7."
        )
