"""A Celery app on txsched. Start a worker, and as many beats as you like:

celery -A app worker
celery -A app beat
"""

import os

from celery import Celery

from celery_txsched import current_occurrence

app = Celery("quickstart", broker=os.environ.get("CELERY_BROKER_URL", "redis://localhost:6379/0"))
app.conf.beat_scheduler = "txsched"
app.conf.beat_schedule = {"tick": {"task": "tick", "schedule": 2}}


@app.task(name="tick")
def tick():
    occurrence = current_occurrence()
    with open("runs.log", "a") as log:
        print(occurrence.due_at.isoformat(), occurrence.key, occurrence.node, file=log)
