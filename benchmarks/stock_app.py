"""The app for stock beat, which knows only what is in ``beat_schedule``."""

from datetime import datetime, timezone

from benchmarks.app import PERIOD, REASON, TASK, app, planned, schedule_id

app.conf.beat_schedule = {
    schedule_id(account): {
        "task": TASK,
        "args": (account, REASON),
        "schedule": PERIOD,
        "last_run_at": datetime.fromtimestamp(due - PERIOD, timezone.utc),
    }
    for account, due in planned()
}
