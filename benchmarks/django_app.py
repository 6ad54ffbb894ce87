"""The app for django-celery-beat. Its database is in memory, so it never waits for a disk or a server."""

import json
from datetime import datetime, timezone

import django
from django.conf import settings
from django.core.management import call_command

from benchmarks.app import PERIOD, REASON, TASK, app, planned, schedule_id

__all__ = ["app"]


def _fill_database() -> None:
    from django_celery_beat.models import IntervalSchedule, PeriodicTask

    call_command("migrate", run_syncdb=True, verbosity=0)
    interval = IntervalSchedule.objects.create(every=PERIOD, period=IntervalSchedule.SECONDS)
    PeriodicTask.objects.bulk_create(
        PeriodicTask(
            name=schedule_id(account),
            task=TASK,
            args=json.dumps([account, REASON]),
            interval=interval,
            last_run_at=datetime.fromtimestamp(due - PERIOD, timezone.utc),
        )
        for account, due in planned()
    )


settings.configure(
    INSTALLED_APPS=["django_celery_beat"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "CONN_MAX_AGE": None}},
    MIGRATION_MODULES={"django_celery_beat": None},
    TIME_ZONE="UTC",
    USE_TZ=True,
)
django.setup()
_fill_database()
