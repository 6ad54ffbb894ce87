"""One store for each Celery app in this process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pkgutil import resolve_name
from typing import Any
from weakref import WeakKeyDictionary

from celery_txsched.celery_compat import unproxied
from celery_txsched.censor import censor_settings
from celery_txsched.store.location import load_settings
from celery_txsched.store.redis.link import Link
from celery_txsched.store.store import Store

_stores: WeakKeyDictionary[Any, Store] = WeakKeyDictionary()
_stand_ins: list[Callable[[Any], Store]] = []
# A face, so it is named here and loaded on demand. Nothing else need have been installed for it to work.
_FOR_DJANGO_TESTS = "celery_txsched.testing.django_runner:scratch_store_for"


def store_for(app: Any) -> Store:
    """The app's store. Its settings are read and checked on first use."""
    app = unproxied(app)
    if _stand_ins:
        return _stand_ins[-1](app)
    if "django.test.utils" in sys.modules and _is_under_djangos_runner():
        scratch: Store = resolve_name(_FOR_DJANGO_TESTS)(app)
        return scratch
    return real_store_for(app)


def real_store_for(app: Any) -> Store:
    """The store that the app's settings name, even in a test."""
    store = _stores.get(app)
    if store is None:
        censor_settings()  # For a process that the ``celery`` command did not start.
        store = _stores.setdefault(app, Store(load_settings(app)))
    return store


def _is_under_djangos_runner() -> bool:
    """From ``setup_test_environment`` to its teardown. The public ``mail.outbox`` is also there outside tests."""
    return hasattr(getattr(sys.modules["django.test.utils"], "_TestState", None), "saved_data")


@contextmanager
def redirected(stand_in: Callable[[Any], Store]) -> Iterator[None]:
    """Give every app, and so every `Schedules`, the store that ``stand_in`` returns for it."""
    _stand_ins.append(stand_in)
    try:
        yield
    finally:
        # The last of them, since `real_store_for` may be there twice.
        del _stand_ins[-1 - _stand_ins[::-1].index(stand_in)]


@contextmanager
def each_call_inside(enclosure: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """For every store of this process, in every thread."""
    send = Link.send

    def enclosed(*arguments: Any) -> list[Any]:
        with enclosure():
            return send(*arguments)

    Link.send = enclosed  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Link.send = send  # type: ignore[method-assign]
