"""What release 1.0 stored, sent and exported. Every later release must open it whole, and carry on."""

import pytest

from celery_txsched.service.search import Search
from celery_txsched.store import gauges, manifests, presence, transfers
from tests.format.scenes_1_0 import SETTINGS, TYPED
from tests.format.snapshot import SOURCES, Snapshot, standing, started

SNAPSHOT = Snapshot("1.0")
LINES = SNAPSHOT.lines

# Each schedule's state, and its runs, oldest first.
STORED = {
    "cancelled": ("cancelled", []),
    "canvas": ("active", []),
    "crontab": ("active", []),
    "custom": ("active", []),
    "delay": ("active", ["succeeded", "succeeded"]),
    "expired": ("finished", ["expired"]),
    "failed": ("paused", ["failed"]),
    "held": ("finished", ["queued", "queued"]),
    "large": ("active", []),
    "lazy": ("active", []),
    "lost": ("finished", ["lost"]),
    "missed": ("finished", ["missed"]),
    "paused": ("paused", ["queued"]),
    "pending": ("active", []),
    "queued": ("active", ["withdrawn", "queued"]),
    "refused": ("active", ["queued"]),
    "retired": ("finished", []),
    "retrying": ("active", ["retrying"]),
    "running": ("active", ["running"]),
    "skipping": ("active", ["queued", "skipped"]),
    "spent": ("finished", ["succeeded"]),
    "steered": ("active", ["succeeded"] * 3),
}
# The first argument of each run that starts as it carries on.
STARTED = [
    *("large", "pending", "queued", "refused", "retrying", "skipping", "triggered"),
    *["held", "delay"] * 2,
    *["steered"] * 3,
]


@pytest.fixture(params=SOURCES)
def world(request, make_world):
    return SNAPSHOT.load(make_world(**SETTINGS), request.param)


def test_it_opens_whole(world):
    place = world.schedules
    assert standing(world) == STORED
    assert SNAPSHOT.lines_now(world) == LINES
    assert place.get("pending").kwargs == {"typed": TYPED}
    assert [change.action for change in place.changes("paused")] == ["paused", "created"]
    assert [each.id for each in place.find(parent="user:1")] == ["pending"]
    assert [each.id for each in place.find(failing=True)] == ["failed", "lost", "refused"]
    assert place.once("spent", world.job.s(), after=0).outcome == "spent"
    assert place.tenant("acme").recurring("steered", world.job.s("first"), every=50).outcome == "kept"


def test_it_carries_on(world):
    SNAPSHOT.carry_on(world)
    assert started(world) == sorted(STARTED)
    keys = {ran.occurrence.key for ran in world.ran}
    waiting = [run for line in LINES.values() for run in line.get("open_runs", ()) if run["status"] != "running"]
    assert len(keys) == len(world.ran) and keys > {run["key"] for run in waiting}
    after = standing(world)
    assert (after["running"], after["retrying"]) == (("finished", ["lost"]), ("finished", ["succeeded"]))
    # The same code has the same fingerprints, so an upgrade is not taken for an edit.
    assert [len(world.schedules.changes(name)) for name in ("crontab", "lazy", "custom")] == [1, 1, 1]

    world.schedules.resume("failed")
    world.schedules.trigger("lazy")
    world.run(0)
    assert LINES["failed"]["last_run"]["key"] in {ran.occurrence.key for ran in world.ran[-2:]}
    assert ("lazy",) in [ran.args for ran in world.ran[-2:]]


@pytest.mark.parametrize("world", ["redis"], indirect=True)
def test_what_only_redis_holds(world):
    store = world.store
    assert [world.deliver(message) for message in world.take("retries") * 2] == [True, False]
    assert [each.queues for each in presence.known(store, presence.WorkerPresence)] == [("celery",)]
    (beat,) = presence.known(store, presence.BeatPresence)
    assert sorted(manifests.read(store, beat.manifest)) == ["crontab", "custom", "lazy"]
    assert [(each.tenant, each.id) for each in gauges.set_aside(store)] == [(None, "damaged")]
    assert transfers.were_imported(store, "redbeat", ["spent", "other"]) == [True, False]
    phases = {run.phase for record in Search(all_tenants=True).records(store) for run in record.runs}
    assert phases == {"held", "unsent", "sent", "running"}

    world.advance(8 * 86400)
    world.beat.purge()
    assert world.schedules.get("spent") is None
