"""An account's life cycle: a reminder and then closure, unless the user comes back or pays."""

import os
from datetime import datetime, timedelta, timezone

from celery import Celery

from celery_txsched import ScheduleId, Schedules

app = Celery("accounts", broker=os.environ.get("CELERY_BROKER_URL", "redis://localhost:6379/0"))
app.conf.update(beat_scheduler="txsched", txsched_namespace="accounts")
schedules = Schedules(app)

REMIND_AFTER, CLOSE_AFTER = timedelta(days=23), timedelta(days=30)


def on_activity(user_id, last_seen_at):
    """Placing an id again moves it, so an account has one reminder and one closure however busy it is."""
    account = ScheduleId("account", user_id)
    for name, task, wait in (("reminder", remind, REMIND_AFTER), ("closure", close, CLOSE_AFTER)):
        # The reminder may have gone out already, and is wanted again after another quiet spell.
        schedules.once(
            ScheduleId(name, user_id), task.s(user_id), at=last_seen_at + wait, if_spent="replace", parents=[account]
        )


def on_payment(user_id):
    """Nothing of this account's starts after this returns, even if its message is in the queue."""
    schedules.cancel_children(ScheduleId("account", user_id))


@app.task
def remind(user_id):
    print(f"Reminded user {user_id}")


@app.task
def close(user_id):
    print(f"Closed account {user_id}")


if __name__ == "__main__":
    on_activity(7, datetime.now(timezone.utc) - REMIND_AFTER)
