"""The same message as ``apply_async`` gives, without what that works out anew for each one.

Route maps, publish signals and task-sent events all still work. Whatever else is customised takes the plain path.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from celery import Celery
from celery.app.amqp import AMQP
from msgspec import Struct

from celery_txsched import celery_compat
from celery_txsched.beat.publish.run_message import Outgoing

_ROUTING = {"queue", "exchange", "routing_key", "exchange_type", "priority", "delivery_mode"}
_PASSED_ON = _ROUTING | {"serializer", "compression", "mandatory", "immediate"}
_UNDERSTOOD = _PASSED_ON | {"expires", "time_limit", "soft_time_limit", "ignore_result", "shadow"}
_MAX_TEMPLATES = 4096
_PLAIN_SCALARS = (int, float, bool, type(None))


class _Template(Struct):
    """What all messages of one task with the same options have in common."""

    check_arguments: Any
    # For create_task_message, and for send_task_message.
    creating: dict[str, Any]
    sending: dict[str, Any]


class Shortcut:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._templates: dict[str, _Template | None] = {}
        amqp = app.amqp
        self._create, self._send = amqp.create_task_message, amqp.send_task_message
        self._longest_args, self._longest_kwargs = amqp.argsrepr_maxsize, amqp.kwargsrepr_maxsize
        self._is_possible = (
            not app.conf.task_always_eager
            and celery_compat.routes_by_name_alone(app)
            and celery_compat.is_stock(self._create, AMQP)
            and celery_compat.is_stock(app.send_task, Celery)
            and app.backend.on_task_call.__module__.startswith("celery.")
        )

    def send(self, message: Outgoing, producer: Any) -> bool:
        """Send it, or return False if it needs the plain path."""
        producer.message = message
        template = self._template(message)
        if template is None:
            return False
        args, kwargs = message.args, message.kwargs
        if template.check_arguments is not None:
            template.check_arguments(*args, **kwargs)
        created = self._create(
            message.task_id,
            message.task,
            args,
            kwargs,
            argsrepr=_repr_if_simple(args, args, self._longest_args) if args else "()",
            kwargsrepr=_repr_if_simple(kwargs, (*kwargs, *kwargs.values()), self._longest_kwargs) if kwargs else "{}",
            **template.creating,
        )
        self._send(producer, message.task, created, headers=message.headers, **template.sending)
        return True

    def serves(self, message: Outgoing) -> bool:
        return self._template(message) is not None

    def _template(self, message: Outgoing) -> _Template | None:
        if not self._is_possible or not message.options.keys() <= _UNDERSTOOD:
            return None
        if (message.run.call or message.record.call).by_reference:
            return self._build(message)
        key = f"{message.task} {message.options}" if message.options else message.task
        if key not in self._templates:
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            self._templates[key] = self._build(message)
        return self._templates[key]

    def _build(self, message: Outgoing) -> _Template | None:
        app, task = self._app, self._app.tasks.get(message.task)
        options = {"ignore_result": celery_compat.UNKNOWN_TASK_IGNORES_RESULT, **message.options}
        if task is not None:
            has_bad_limits = task.time_limit and (task.soft_time_limit or 0) > task.time_limit
            if has_bad_limits or celery_compat.has_custom_sending(task):
                return None
            options = {
                **celery_compat.execution_options(task),
                "ignore_result": task.ignore_result,
                **message.options,
            }
        creating = {name: options.pop(name, None) for name in _UNDERSTOOD - _PASSED_ON}
        expires = creating["expires"]
        if expires is not None and (type(expires) not in (int, float) or expires < 0):
            return None
        sending = app.amqp.router.route(options, message.task, message.args, message.kwargs, task)
        if not sending.keys() <= _PASSED_ON:
            return None
        if expires is not None:
            sending["expiration"] = expires
        creating |= {
            "reply_to": app.thread_oid,
            "origin": celery_compat.message_origin(),
            "create_sent_event": app.conf.task_send_sent_event,
        }
        checker = celery_compat.argument_checker(task) if task is not None and task.typing else None
        return _Template(checker, creating, sending)


def _repr_if_simple(container: object, items: Iterable[Any], longest: int | None) -> str | None:
    """Celery's ``saferepr`` is slow, and agrees with ``repr`` on short, flat, plain values."""
    for item in items:
        kind = type(item)
        if kind not in _PLAIN_SCALARS and not (
            kind is str and len(item) < 200 and item.isprintable() and "'" not in item and "\\" not in item
        ):
            return None
    text = repr(container)
    return text if longest is None or 2 * len(text) < longest else None
