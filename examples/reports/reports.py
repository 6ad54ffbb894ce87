"""A weekly report at nine on Monday, in each customer's own time zone."""

import os
from datetime import timedelta

from celery import Celery

from celery_txsched import ScheduleId, Schedules, current_occurrence

app = Celery("reports", broker=os.environ.get("CELERY_BROKER_URL", "redis://localhost:6379/0"))
app.conf.update(beat_scheduler="txsched", txsched_namespace="reports")
schedules = Schedules(app)


def subscribe(customer, time_zone):
    """Call it whenever the customer's settings are saved: an unchanged definition changes nothing."""
    return schedules.recurring(
        ScheduleId("weekly-report", customer),
        send_report.s(customer),
        cron="0 9 * * MON",
        time_zone=time_zone,
        grace=timedelta(days=1),
    )


@app.task
def send_report(customer):
    # The slot, not the time now: a late or backfilled run still covers its own week.
    print(f"Report for {customer}, up to {current_occurrence().due_at:%Y-%m-%d %H:%M} UTC")


if __name__ == "__main__":
    for customer, time_zone in (("acme", "America/New_York"), ("globex", "Asia/Tokyo")):
        schedule = subscribe(customer, time_zone).schedule
        print(f"{schedule.id} is next due at {schedule.next_due_at}")
    schedules.trigger(ScheduleId("weekly-report", "acme"))
