"""Sentry's cron monitors. Its transport here only writes to the ledger."""

from celery_txsched import Schedules

APP = """
from datetime import datetime, timedelta, timezone

import sentry_sdk
from celery.schedules import crontab
from sentry_sdk.integrations.celery import CeleryIntegration
from sentry_sdk.transport import Transport

from celery_txsched import current_occurrence, periodic

class ToLedger(Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            if item.type == "check_in":
                record("check-in", body=item.payload.json)

sentry_sdk.init(
    dsn="http://key@127.0.0.1/1",
    transport=ToLedger,
    integrations=[CeleryIntegration(monitor_beat_tasks=True)],
    auto_enabling_integrations=False,
)

@app.task(bind=True)
def job(task, name):
    record("ran", name=name, schedule=current_occurrence().schedule_id)
    if name == "one-shot" and not task.request.retries:
        raise task.retry(countdown=0)

periodic(cron="15 8 1 1 *", time_zone="Asia/Tokyo", initial_delay=0, id="decorated", args=["decorated"])(job)
long_ago = datetime.now(timezone.utc) - timedelta(days=800)
app.conf.beat_schedule = {
    "entry": {"task": "tasks.job", "args": ["entry"], "schedule": crontab(30, 7, "*", 1, 1), "last_run_at": long_ago}
}
"""


def test_each_cron_has_a_monitor_in_its_zone_and_a_pair_of_check_ins_for_each_run(project):
    app = project.write_app(APP, timezone="Europe/Berlin")
    client = app.client()
    schedules = Schedules(client)
    schedules.recurring("placed", client.signature("tasks.job", ["placed"]), cron="@yearly", initial_delay=0)
    schedules.once("one-shot", client.signature("tasks.job", ["one-shot"]), after=0)
    app.worker(pool="solo", concurrency=1, wait=False), app.beat(wait=False)

    # `current_occurrence` shows that the ticket has survived Sentry's wrapping, also in a retry.
    runs = project.ledger.wait_for("ran", 5)
    assert sorted(run["schedule"] for run in runs) == ["decorated", "entry", "one-shot", "one-shot", "placed"]
    project.ledger.wait_for("check-in", 6)
    project.wait_until(lambda: schedules.get("one-shot").state == "finished", "the one-shot to finish")

    monitors = {}
    for entry in project.ledger.entries("check-in"):
        body, config = entry["body"], entry["body"]["monitor_config"]
        monitor = body["monitor_slug"], config["schedule"]["value"], config["timezone"]
        monitors.setdefault(monitor, {}).setdefault(body["check_in_id"], []).append(body["status"])
    assert {monitor: list(check_ins.values()) for monitor, check_ins in monitors.items()} == {
        ("entry", "30 7 1 1 *", "Europe/Berlin"): [["in_progress", "ok"]],
        ("decorated", "15 8 1 1 *", "Asia/Tokyo"): [["in_progress", "ok"]],
        ("placed", "0 0 1 1 *", "Europe/Berlin"): [["in_progress", "ok"]],
    }
