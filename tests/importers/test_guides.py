"""Each guide's commands and its way back, between real beats: no slot is lost or doubled.

There are many daily entries, whose slots are a few seconds apart. Some fall to each beat, and some to no beat.
"""

import re
import shlex
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.importers.conftest import guide_for, way_back_from
from tests.support.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

APART = 4
TASKS = f"""
import os
from datetime import datetime, timezone

DAY = 86400
LAST_RUNS = {{n: datetime.fromtimestamp(settings["first_slot"] + n * {APART} - DAY, timezone.utc) for n in range(120)}}

@app.task
def slot(n):
    record("slot", n=n)
"""
STOCK = """
app.conf.beat_schedule = {f"slot {n}": {"task": "tasks.slot", "schedule": DAY, "args": [n]} for n in LAST_RUNS}
"""
SEED_STOCK = """
from celery.beat import PersistentScheduler
scheduler = PersistentScheduler(app, schedule_filename=app.conf.beat_schedule_filename)
for n, last_run_at in LAST_RUNS.items():
    scheduler.schedule[f"slot {n}"].last_run_at = last_run_at
scheduler.close()
"""
SEED_REDBEAT = """
from redbeat import RedBeatSchedulerEntry
for n, last_run_at in LAST_RUNS.items():
    RedBeatSchedulerEntry(f"slot {n}", "tasks.slot", DAY, args=[n], last_run_at=last_run_at, app=app).save()
"""
SEED_DJANGO = """
from django.core.management import call_command
from django_celery_beat.models import IntervalSchedule, PeriodicTask
call_command("migrate", verbosity=0)
daily = IntervalSchedule.objects.create(every=1, period="days")
PeriodicTask.objects.bulk_create(
    PeriodicTask(name=f"slot {n}", task="tasks.slot", interval=daily, args=f"[{n}]", last_run_at=last_run_at)
    for n, last_run_at in LAST_RUNS.items()
)
"""
DJANGO_SETTINGS = """
INSTALLED_APPS, USE_TZ, SECRET_KEY = ["django_celery_beat"], True, "not secret"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": __file__ + ".sqlite3"}}
"""
SOURCES = {
    "stock-beat": ("celery.beat:PersistentScheduler", STOCK, SEED_STOCK),
    "redbeat": ("redbeat.RedBeatScheduler", "", SEED_REDBEAT),
    "django-celery-beat": ("django", "", SEED_DJANGO),
}


@pytest.fixture
def project(tmp_path, shared_redis):
    own = {"global_keyprefix": f"{tmp_path.name}:"}
    with Project(tmp_path / "project", broker_url=shared_redis.url, broker_transport_options=own) as project:
        yield project


@pytest.mark.parametrize("source", SOURCES)
def test_there_and_back(project, shared_redis, tmp_path, source):
    old_scheduler, declarations, seed = SOURCES[source]
    first_slot, uses_django = int(time.time()), source == "django-celery-beat"
    env = {"DJANGO_SETTINGS_MODULE": "myproject.settings"} if uses_django else {}
    app = project.write_app(
        TASKS + declarations,
        files={
            "myproject/__init__.py": "from tasks import app",
            "myproject/celery.py": "from tasks import app",
            "myproject/settings.py": DJANGO_SETTINGS,
        },
        first_slot=first_slot,
        timezone="Asia/Tokyo",
        result_expires=None,
        beat_schedule_filename=str(tmp_path / "celerybeat-schedule"),
        redbeat_redis_url=shared_redis.url,
        redbeat_redis_options={},
        redbeat_key_prefix=f"{tmp_path.name}-redbeat:",
    )

    def python(code):
        code = "import django; django.setup()\n" * uses_django + code
        subprocess.run([sys.executable, "-c", code], env=app.environment(env), check=True)

    def latest_slot():
        return int(time.time() - first_slot) // APART

    def counts():
        return Counter(entry["n"] for entry in project.ledger.entries("slot"))

    def run_beat(scheduler):
        """It is stopped between two slots: the other schedulers can lose a message if stopped as they send it."""
        beat = app.beat("-S", scheduler, env=env)
        at_least = latest_slot() + 1

        def is_quiet():
            slot = latest_slot()
            return slot >= at_least and len(counts()) > slot and (time.time() - first_slot) % APART < APART - 1.5

        project.wait_until(is_quiet, "every slot so far to have run", timeout=120)
        beat.terminate()
        beat.wait_for_exit()
        return max(counts())

    def let_a_slot_pass(last):
        project.wait_until(lambda: latest_slot() > last + 1, "a slot with no beat")

    app.worker(pool="solo", wait=False)
    python("from tasks import *\n" + seed)
    let_a_slot_pass(run_beat(old_scheduler))

    commands = re.findall(r"celery -A myproject (txsched import .*)", guide_for(source))
    assert len(commands) == 2
    for words in map(shlex.split, commands):
        done = app.run(*words, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
    let_a_slot_pass(run_beat("txsched"))

    python(way_back_from(source))
    last = run_beat(old_scheduler)
    assert {n: count for n, count in counts().items() if n <= last} == dict.fromkeys(range(last + 1), 1)
