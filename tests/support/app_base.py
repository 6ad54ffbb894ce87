"""Copied beside each app that a `Project` writes, which takes `app`, `record` and `settings` from it."""

import os
import pickle
from pathlib import Path

from celery import Celery, signals

from tests.support.ledger import Ledger

settings, _ledger_path = pickle.loads(Path(__file__).with_name("settings.pickle").read_bytes())
record = Ledger(_ledger_path).record

app = Celery("tasks")
app.conf.update(settings)


# Written past the logging system, so that readiness shows at any log level.
@signals.worker_ready.connect
def _announce_worker(**_):
    os.write(2, b"<worker ready>\n")


@signals.beat_init.connect
def _announce_beat(**_):
    os.write(2, b"<beat ready>\n")
