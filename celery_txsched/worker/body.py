"""Seeing how a task's body ends before Celery stores that: no result backend can take a `Next`, or a coroutine."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial, update_wrapper, wraps
from typing import Any
from weakref import WeakSet

from celery import Task

from celery_txsched import celery_compat
from celery_txsched.celery_compat import Tracer
from celery_txsched.client.steering import CancelPeriodic, Next
from celery_txsched.declare.handles import has_async_handler
from celery_txsched.worker.coroutines import NeverAwaited, await_here, refuse_generator
from celery_txsched.worker.wishes import Wish


@dataclass(eq=False)
class Body:
    """One execution of a task."""

    task: Task
    request: Mapping[str, Any]
    # Sets the occurrence and the tenant, which an app's event loop need not pass on to a coroutine.
    scope: Callable[[], AbstractContextManager[object]] = nullcontext
    # Whether a timedelta or a datetime that it returns is a wish, as for @periodic, and not a result.
    takes_bare_times: bool = False
    # Whether a coroutine is awaited here when neither its base class nor the pool does so.
    is_ours_to_await: bool = False
    # What it asked of its schedule.
    wish: Wish | None = None
    # The coroutine that it returned, until that has been awaited to its end.
    unfinished: Coroutine[Any, Any, Any] | None = None
    # Whether the function was called while this body was under way, by whoever.
    may_have_run: bool = False
    _original: Coroutine[Any, Any, Any] | None = None
    _nobody_else_awaits: bool = False
    _is_entered: bool = False

    def trace(self, tracer: Tracer, *arguments: Any) -> Any:
        """Call the tracer, with hooks on the task's function and on a ``__call__`` of its base class."""
        task, is_stock = self.task, celery_compat.is_stock_tracer(tracer)
        may_base_await = celery_compat.has_own_call(task) and task not in _found_not_to_await
        self._nobody_else_awaits = is_stock and not may_base_await
        token = _current.set(self)
        try:
            with _hooked(self, around_call=is_stock and may_base_await) as hooks:
                if not celery_compat.is_traced_through_call(task):
                    # This tracer bound ``run`` before the hook was there, and would bypass it.
                    tracer = hooks.tracer = hooks.tracer or celery_compat.build_tracer(task, self.request["hostname"])
                return tracer(*arguments)
        finally:
            _current.reset(token)

    @property
    def was_kept_from_running(self) -> bool:
        """Whether its base class or its ``before_start`` ended the task without calling its function."""
        if self.may_have_run:
            return False
        has_function = type(self.task).run is not Task.run
        may_keep = celery_compat.has_own_call(self.task) or type(self.task).before_start is not Task.before_start
        return has_function and may_keep

    def around_function(self, call: Callable[[], Any]) -> Any:
        """Celery gets what the task's function returns, unless it is a wish or a coroutine."""
        result = None
        with self._entered():
            result = call()
        if not inspect.iscoroutine(result):
            return self._take_wish(result)
        self._original, self.unfinished = result, self._awaited(result)
        return self._await_or_fail(self.unfinished) if self._nobody_else_awaits else self.unfinished

    def around_base_call(self, call: Callable[[], Any]) -> Any:
        """A base class's ``__call__`` may or may not await what ``run`` returns."""
        result = call()
        if self.unfinished is not None and result is self.unfinished and self.is_ours_to_await:
            return self._call_again(call, result)
        if inspect.iscoroutine(result):
            result = self._await_or_fail(result)
        if self.unfinished is not None:
            raise NeverAwaited.of(self.task)
        return result

    def _call_again(self, call: Callable[[], Any], first: Coroutine[Any, Any, Any]) -> Any:
        """The base class does not await, so the body has not begun. It belongs inside whatever that class opens."""
        self._nobody_else_awaits, original = True, self._original
        _found_not_to_await.add(self.task)
        try:
            result = call()
            # A base class that lets each request through once has already let this one through.
            return await_here(first) if self.unfinished is first else result
        finally:
            for coroutine in filter(None, (first, original)):
                coroutine.close()

    @contextmanager
    def _entered(self) -> Iterator[None]:
        self._is_entered = True
        try:
            yield
        except CancelPeriodic as cancel:
            self.wish = cancel
        finally:
            self._is_entered = False

    async def _awaited(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        result = None
        try:
            with self.scope(), self._entered():
                result = await coroutine
        finally:
            self.unfinished = None
        return self._take_wish(result)

    def _take_wish(self, result: Any) -> Any:
        """What is left of the result for Celery to store."""
        if isinstance(result, Next) or (self.takes_bare_times and isinstance(result, timedelta | datetime)):
            self.wish = result
            return None
        refuse_generator(self.task, result)
        return result

    def _await_or_fail(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        if self.is_ours_to_await:
            return await_here(coroutine)
        coroutine.close()
        self._discard()
        raise NeverAwaited.of(self.task)

    def _discard(self) -> None:
        for coroutine in filter(None, (self.unfinished, self._original)):
            coroutine.close()
        self.unfinished = None


@dataclass
class _Hooks:
    """A task is hooked only while it has a run under way, and then lets every other call pass."""

    bodies: list[Body] = field(default_factory=list)
    undo: list[Callable[[], None]] = field(default_factory=list)
    tracer: Tracer | None = None


_current: ContextVar[Body | None] = ContextVar("txsched_body", default=None)
_found_not_to_await: WeakSet[Task] = WeakSet()
_hooks_lock = threading.Lock()


@contextmanager
def _hooked(body: Body, *, around_call: bool) -> Iterator[_Hooks]:
    task = body.task
    with _hooks_lock:
        hooks: _Hooks = vars(task).get("_txsched_hooks") or vars(task).setdefault("_txsched_hooks", _Hooks())
        if not hooks.bodies:
            name = celery_compat.name_of_body(task)
            hooks.undo.append(_replace(task, name, _RunHook(getattr(task, name), task, hooks)))
            if around_call:
                hooks.undo.append(_replace(type(task), "__call__", _call_hook(task, hooks)))
        hooks.bodies.append(body)
    try:
        yield hooks
    finally:
        with _hooks_lock:
            hooks.bodies.remove(body)
            while hooks.undo and not hooks.bodies:
                hooks.undo.pop()()


def _replace(owner: Any, name: str, hook: object) -> Callable[[], None]:
    """Returns what undoes that."""
    original = vars(owner).get(name)
    setattr(owner, name, hook)

    def undo() -> None:
        # Whoever has wrapped the hook meanwhile keeps their wrapper.
        if vars(owner).get(name) is hook:
            delattr(owner, name) if original is None else setattr(owner, name, original)

    return undo


def _body_of(task: Task, hooks: _Hooks) -> Body | None:
    """Only the outermost call is the run: a task may call others, or itself, directly."""
    body = _current.get()
    if body not in hooks.bodies:
        # Context variables don't reach into an app's own asyncio.Runner, but Celery's request does.
        request = task.request.id, task.request.retries
        found = (each for each in hooks.bodies if (each.request["id"], each.request.get("retries", 0)) == request)
        body = next(found, None)
    return None if body is None or body.task is not task or body._is_entered else body


def _call_hook(hooked: Task, hooks: _Hooks) -> Callable[..., Any]:
    original = type(hooked).__call__

    @wraps(original)
    def call(task: Task, /, *args: Any, **kwargs: Any) -> Any:
        body = _body_of(task, hooks)
        return (
            original(task, *args, **kwargs)
            if body is None
            else body.around_base_call(partial(original, task, *args, **kwargs))
        )

    return call


async def _any_coroutine_function() -> None: ...


class _RunHook(partial[Any]):
    """A ``partial``, because ``inspect.iscoroutinefunction`` answers for one by looking at its ``func``."""

    _task: Task
    _hooks: _Hooks
    __wrapped__: Callable[..., Any]

    def __new__(cls, function: Callable[..., Any], task: Task, hooks: _Hooks) -> _RunHook:
        hook = super().__new__(cls, function)
        update_wrapper(hook, function)
        hook._task, hook._hooks = task, hooks
        return hook

    @property
    def func(self) -> Callable[..., Any]:
        # The task of a message only passes it on, and is as async as its handler is.
        body = _body_of(self._task, self._hooks)
        is_async = body is not None and has_async_handler(body.task.name, body.request["args"])
        return _any_coroutine_function if is_async else self.__wrapped__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        body = _body_of(self._task, self._hooks)
        # A base class may call it from a thread in which its body can't be told.
        for each in list(self._hooks.bodies) if body is None else [body]:
            each.may_have_run = True
        if body is None:
            return self.__wrapped__(*args, **kwargs)
        return body.around_function(partial(self.__wrapped__, *args, **kwargs))
