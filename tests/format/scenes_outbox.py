"""What an outbox stores, in its tables and in Redis, made in a `Shop`."""

from msgspec.structs import replace

from celery_txsched.contrib.sqlalchemy import Outbox
from celery_txsched.service import commands
from celery_txsched.service.outbox.rows import lanes_of, new_row
from celery_txsched.store.outbox import Receipts, report
from tests.format.scenes_2_0 import call
from tests.outbox.shops import around
from tests.support.world import kill


def every_command(changes, schedules, job):
    """Between them they use every field. All apply to the store of the other scenes."""
    acme = changes.tenant("acme")
    changes.once("once", job.s(1, a="b"), after=3600, grace=60)
    changes.pause("once", "why")
    changes.trigger("once")
    acme.recurring("cron", job, cron="0 9 * * MON", time_zone="Europe/Berlin", jitter=5)
    acme.pause("cron")
    acme.resume("cron")
    acme.backfill("cron", "2026-12-01T00:00:00Z", "2026-12-09T00:00:00Z")
    changes.recurring("child", job, every=60, parents="p")
    changes.cancel_children("p")
    changes.recurring("gone", job, delay=60)
    changes.cancel("gone")
    changes.delete("gone")

    rows = changes.tenant("rows")
    rows.once("limited", job, at="2027-02-01T00:00:00Z", if_pending="keep", if_spent="replace", limit="vendor")
    rows.debounce("debounce", job, wait=30, max_wait=100, on_crash="rerun")
    rows.throttle("throttle", job, every=60, continue_on_error=False)
    rows.recurring("cron-list", job, cron=["0 9 * * TUE", "0 9 * * FRI"], expect_success_within=604800)
    rows.recurring("steps", job, every="2 months", start_at="2027-01-31T09:00:00Z")
    rows.recurring("rrule", job, rrule="DTSTART:20270106T080000Z\nRRULE:FREQ=WEEKLY")
    rows.recurring("skip", job, cron="0 9 18 * *", skip="us", on_skip="next")
    rows.recurring("edited", job, every=60)
    rows.edit("edited", cron="0 7 * * *", time_zone="Asia/Tokyo", args=[1], end_at="2028-01-01T00:00:00Z", note="n")
    rows.trigger("edited", args=[2], kwargs={"a": "b"}, note="n")
    rows.move("steps", at="2027-02-02T00:00:00Z", note="n")
    rows.skip("rrule", note="n")
    rows.pause("cron-list", until="2027-01-06T00:00:00Z")
    rows.resume("throttle", note="n")
    rows.cancel("throttle", note="n")
    changes.edit("crontab", if_revision=schedules.get("crontab").revision, grace=60)
    changes.revert("overridden", note="n")
    changes.retry("missed", schedules.history("missed")[0].key, note="n")
    changes.dismiss("lost", note="n")
    rows.once("orphaned", job, after=60, parents="model:1")
    changes._send(commands.CancelChildren(None, "model:1", all_tenants=True))


def rows_of_every_command(world):
    """As the lines of ``outbox_rows.txt``."""
    made = []
    every_command(Outbox(world.schedules, lambda _, command: made.append(command)), world.schedules, world.job)
    rows = [new_row(world.store, command, lanes_of(command)[0], "ann@web1") for command in made]
    return [f"{row.lane} {row.payload.hex()}" for row in rows]


def rows_under_way(shop):
    """Rows that are trimmed, parked, delivered, refused, half delivered and pending, in that order."""
    world, place = shop.world, shop.schedules.tenant("shop")
    with shop.transaction() as changes:
        changes.tenant("shop").recurring("triggered-once", call(world, "triggered-once"), every=86400, overlap="allow")
        changes.tenant("shop").pause("parked")
    report(world.store, replace(shop.poll(), name="default"))
    with shop.transaction() as changes:
        changes.tenant("shop").trigger("triggered-once")
        changes.tenant("shop").pause("refused")
    place.once("marked", call(world, "cancelled"), after=10, parents="owner")
    with shop.dying() as changes:
        changes.tenant("shop").cancel_children("owner")
        changes.tenant("shop").once("from-a-row", call(world, "from-a-row"), after=10)
    page = shop.relay.tables.first_page(10)
    with around(Receipts, "add", before=kill):
        shop.relay.deliver(page._replace(rows=page.rows[2:]))
    place.once("marked", call(world, "marked"), after=10, parents="owner")
