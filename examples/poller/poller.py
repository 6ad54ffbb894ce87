"""A poller that runs hourly, tries again ten minutes after a failure, and pages through a backlog at once."""

import os
from datetime import timedelta

from celery import Celery

from celery_txsched import Next, periodic

app = Celery("poller", broker=os.environ.get("CELERY_BROKER_URL", "redis://localhost:6379/0"))
app.conf.update(beat_scheduler="txsched", txsched_namespace="poller")

FEED = ["one", "two", "three", "four", "five"]
PAGE_SIZE = 2


def fetch(cursor):
    """Stands in for a call to the feed's API."""
    return FEED[cursor : cursor + PAGE_SIZE]


@periodic(delay=timedelta(hours=1), delay_after_error=timedelta(minutes=10), initial_delay=0)
@app.task
def poll(cursor=0):
    page = fetch(cursor)
    for item in page:
        print(f"New item: {item}")
    # The cursor is stored with the schedule, so it outlasts failures and restarts.
    is_more = len(page) == PAGE_SIZE
    return Next(after=0 if is_more else None, kwargs={"cursor": cursor + len(page)})
