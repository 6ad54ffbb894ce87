"""A Celery app that is the current one for a while, and leaves no shared task or declaration behind."""

from contextlib import contextmanager
from pathlib import Path

from celery import Celery, _state

from celery_txsched.declare import handles, periodic
from tests.support.importing import forget_shared_tasks

ROOT = Path(__file__).parents[2]


@contextmanager
def fresh_app(**settings):
    former_app = getattr(_state._tls, "current_app", None)
    shared_tasks, declared = set(_state._on_app_finalizers), list(periodic._declared)
    handlers = dict(handles._handlers)
    periodic._declared.clear()
    handles._handlers.clear()
    try:
        with Celery("tests") as app:
            app.conf.update(settings)
            yield app
    finally:
        for name in ("tests", "docs", "examples", "README.md", "celery_txsched/declare"):
            forget_shared_tasks(shared_tasks, ROOT / name)
        periodic._declared[:] = declared
        handles._handlers.clear()
        handles._handlers.update(handlers)
        _state._set_current_app(former_app)
