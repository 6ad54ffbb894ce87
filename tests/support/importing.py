"""Using a project's app in this process, without leaving anything behind for the next one."""

import importlib
import sys
from contextlib import contextmanager

from celery import _state


@contextmanager
def closing_app(app):
    with app:
        try:
            yield app
        finally:
            # A result that is garbage-collected unsubscribes. With its Redis gone by then, it would
            # stall some later test while it tries to reconnect.
            consumer = getattr(app._backend, "result_consumer", None)
            if getattr(consumer, "_pubsub", None) is not None:
                consumer.stop()
                consumer._pubsub = None


@contextmanager
def imported(name, directory):
    current_app = getattr(_state._tls, "current_app", None)
    shared_tasks = set(_state._on_app_finalizers)
    known_modules = set(sys.modules)
    assert name not in known_modules, f"{name} is loaded already: use client() for a second version"
    sys.path.insert(0, str(directory))
    try:
        module = importlib.import_module(name)
        with closing_app(module.app):
            yield module
    finally:
        sys.path.remove(str(directory))
        for new in set(sys.modules) - known_modules:
            if str(getattr(sys.modules[new], "__file__", "")).startswith(str(directory)):
                del sys.modules[new]
        forget_shared_tasks(shared_tasks, directory)
        _state._set_current_app(current_app)


def forget_shared_tasks(known, directory):
    """Celery would otherwise hand the tasks defined in that directory to every later app."""
    for finalizer in _state._on_app_finalizers - known:
        if _is_from(finalizer, directory):
            _state._on_app_finalizers.discard(finalizer)


def _is_from(finalizer, directory):
    """Whether it registers a function of that directory, rather than of a library imported on the way."""
    captured = (cell.cell_contents for cell in getattr(finalizer, "__closure__", None) or ())
    codes = (value.__code__ for value in captured if type(value) is type(_is_from))
    return any(code.co_filename.startswith(str(directory)) for code in codes)
