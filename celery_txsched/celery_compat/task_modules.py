"""Importing an app's task modules in a process that is no worker."""

from __future__ import annotations

import sys
from threading import RLock

from celery import Celery

_importing = RLock()


def import_task_modules(app: Celery) -> None:
    """Celery would first set Django up again, which resets the project's logging and this thread's URL prefix."""
    django_apps = sys.modules.get("django.apps")
    if django_apps is None or not django_apps.apps.ready:
        app.loader.import_default_modules()
        return
    from celery.fixups.django import DjangoWorkerFixup

    # On the class, since before Celery 5.7 the fixups of all apps answer the signal of any.
    with _importing:
        set_up, DjangoWorkerFixup.django_setup = DjangoWorkerFixup.django_setup, lambda _: None
        try:
            app.loader.import_default_modules()
        finally:
            DjangoWorkerFixup.django_setup = set_up
