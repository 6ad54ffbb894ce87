"""Real processes of release 1.0, and of today's code, with records that one of them can't handle."""

import pytest
from msgspec import msgpack
from msgspec.structs import replace
from redis import Redis

from celery_txsched import Schedules
from celery_txsched.protocol.features import SUPPORTED
from celery_txsched.store import presence
from celery_txsched.store.presence import BeatPresence, UpgradeNeeded, WorkerPresence
from celery_txsched.store.registry import store_for
from celery_txsched.store.update import update
from tests.format import scenes_1_0
from tests.format.future import FEATURE, LOOK_AT, RUNS, LaterPolicy, Stored
from tests.support.releases import RELEASE_1_0, TODAY

pytestmark = pytest.mark.timeout(120)

APP = """
    from pathlib import Path
    from tests.support.waiting import wait_until

    @app.task
    def wait_for(gate):
        record("started")
        wait_until(Path(gate).exists, "the gate to open")
    """


def test_what_uses_nothing_new_is_stored_as_1_0_would_store_it(project, make_world):
    world = make_world(**scenes_1_0.SETTINGS)
    world.leaks_on_purpose = True
    scenes_1_0.closed_runs(world)
    scenes_1_0.waiting_schedules(world)
    scenes_1_0.open_runs(world).die()
    values = [world.redis.get(key) for key in world.redis.keys(f"{world.store.settings.namespace}:*}}:s:*")]
    # Without appended starts, which reading folds in.
    records = [value[: 13 + int.from_bytes(value[9:13], "big")].hex() for value in values]
    repacked = RELEASE_1_0.client(
        project.write_app(),
        f"""
        from msgspec.structs import replace
        from celery_txsched.store.codec import pack, unpack
        values = map(bytes.fromhex, {records})
        [pack(replace(unpack(b":", value).record, id=""), value[1:9]).hex() for value in values]
        """,
    )
    changed = [(ours, theirs) for ours, theirs in zip(records, repacked, strict=True) if ours != theirs]
    assert len(records) - len(changed) > 15
    # One that has been redefined has its revision in one more item, which release 1.0 erases.
    for ours, theirs in changed:
        *items, extra = msgpack.decode(bytes.fromhex(ours)[13:])
        assert (ours[:2], items, [*extra]) == ("01", msgpack.decode(bytes.fromhex(theirs)[13:]), ["revision"])
    assert world.redis.get(world.store.namespace.partition_of(None).meta).startswith(b"1 ")


def test_a_new_policy_is_refused_until_the_processes_of_1_0_have_gone(project):
    app = project.write_app(APP)
    store = store_for(client := app.client())
    old = RELEASE_1_0.beat(app, wait=False), RELEASE_1_0.worker(app, pool="solo", wait=False)
    Schedules(client).once("a", client.signature("tasks.wait_for"), after=3600)

    def nodes():
        found = [each.node for kind in (BeatPresence, WorkerPresence) for each in presence.known(store, kind)]
        return len(found) == 2 and found

    def limited():
        update(store, None, "a", lambda record, _: (replace(record, policy=LaterPolicy(region="north")), None))

    def is_accepted():
        try:
            limited()
        except UpgradeNeeded:
            return False
        return True

    names = project.wait_until(nodes, "both to announce themselves")
    with pytest.raises(UpgradeNeeded, match="'policy:region'") as raised:
        limited()
    assert all(f"{name} (release 1.0)" in str(raised.value) for name in names)
    project.wait_ready()
    for process in old:
        process.terminate()
    project.wait_until(is_accepted, "the policy to be accepted")

    # Should 1.0 come back, it neither takes the record for a damaged one nor erases the field that it doesn't know.
    with Redis.from_url(app.settings["broker_url"]) as redis:
        before = Stored(redis, store, "a").value
        with pytest.raises(AssertionError, match=r"stored in format 2\. Upgrade"):
            RELEASE_1_0.client(app, "schedules.pause('a')")
        assert Stored(redis, store, "a").value == before


def test_a_worker_keeps_the_lease_and_the_end_of_a_run_whose_record_it_can_no_longer_read(project):
    app, gate = project.write_app(APP, txsched_run_lease=4), project.directory / "gate"
    client = app.client()
    store, schedules = store_for(client), Schedules(client)
    TODAY.worker(app, pool="threads")
    beat = TODAY.beat(app)
    schedules.once("a", client.signature("tasks.wait_for", [str(gate)]), after=0)
    project.ledger.wait_for("started")

    with Redis.from_url(app.settings["broker_url"]) as redis:

        def read():
            return Stored(redis, store, "a")

        project.wait_until(lambda: not read().starts, "a renewal to fold the start in")
        lease = read().from_the_future().fields[RUNS][0][LOOK_AT]
        project.wait_until(lambda: read().fields[RUNS][0][LOOK_AT] > lease, "the lease to be renewed")
        project.wait_until(lambda: store.left_counts(store.now()) == {FEATURE: 1}, "beat to count it")
        assert [each.features for each in presence.known(store, WorkerPresence)] == [SUPPORTED]
        gate.touch()
        project.wait_until(lambda: len(read().ext) == 2, "the end to be noted")
        assert (read().needs, read().fields[RUNS][0][-1]) == ([FEATURE], "permit")
        read().understood(None)
    project.wait_until(lambda: schedules.history("a")[0].status == "succeeded", "beat to close the run")
    assert beat.logs().count(FEATURE) == 1
