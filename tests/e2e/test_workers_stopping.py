"""Workers that are stopped or killed in mid-run, or lose their servers."""

import signal
import time
from datetime import timedelta

import pytest

from celery_txsched.store import presence
from celery_txsched.store.registry import store_for
from tests.support.fleet import Fleet, shared_fleet

LEASE = 2
POOLS = ["prefork", "gevent", *(pytest.param(pool, marks=pytest.mark.slow) for pool in ("threads", "solo", "eventlet"))]


def outlast_leases(fleet, name, count):
    """Wait until the store's clock is that many leases on, with the run open all along."""
    store = store_for(fleet.client)
    end = store.now() + timedelta(seconds=count * LEASE)
    while store.now() < end:
        assert [run.status for run in fleet.schedules.history(name)] == ["running"]
        time.sleep(0.2)


@pytest.mark.parametrize("pool", POOLS)
def test_a_warm_shutdown_keeps_the_lease_until_the_run_ends(project, pool):
    fleet = Fleet(project, txsched_run_lease=LEASE).start(pool=pool)
    fleet.once("gated", "a")
    fleet.started("a")

    fleet.worker.send_signal(signal.SIGTERM)
    outlast_leases(fleet, "a", 2)
    fleet.open_gate("a")

    assert fleet.worker.wait_for_exit() == 0
    assert fleet.statuses("a") == ["succeeded"]
    assert presence.known(store_for(fleet.client), presence.WorkerPresence) == []


@pytest.mark.parametrize("pool", ["prefork", pytest.param("gevent", marks=pytest.mark.slow)])
def test_a_cold_shutdown_loses_a_run_and_reruns_one_that_acks_late(project, pool):
    # On gevent, Celery itself can't reach a result backend from its signal handler.
    fleet = Fleet(project, result_backend=None, txsched_run_lease=600).start(pool=pool)
    fleet.once("gated", "early")
    fleet.once("gated_late", "late")
    fleet.started("early")
    key = fleet.started("late")["key"]

    fleet.beat.freeze()  # Or the rerun might reach the worker on its way out.
    fleet.worker.send_signal(signal.SIGQUIT)
    assert fleet.worker.wait_for_exit() >= 0
    fleet.beat.thaw()
    fleet.open_gate("late")
    fleet.worker.restart()

    assert fleet.statuses("early") == ["lost"]
    assert fleet.statuses("late", 2) == ["lost", "succeeded"]
    fleet.drain()
    assert (len(fleet.starts("early")), [start["key"] for start in fleet.starts("late")]) == (1, [key, key])


def test_the_runs_of_a_killed_worker_are_lost_as_their_leases_end(project):
    fleet = Fleet(project, txsched_run_lease=LEASE).start(pool="threads", concurrency=3)
    fleet.schedules.recurring("poll", fleet.call("gated", "poll"), delay=0.5, initial_delay=0, max_runs=2)
    fleet.once("gated", "rerun", on_crash="rerun")
    fleet.once("gated_late", "late")
    keys = {name: fleet.started(name)["key"] for name in ("poll", "rerun", "late")}

    fleet.worker.kill()
    for name in keys:
        fleet.open_gate(name)
    fleet.worker.restart()

    for name, key in keys.items():
        lost, following = fleet.runs(name, 2)
        assert (lost.key, lost.status, lost.error) == (key, "lost", "Its worker, worker1@localhost, went silent.")
        assert (following.status, following.key == key) == ("succeeded", name != "poll")
        assert len(fleet.starts(name)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("pool", POOLS)
def test_a_healthy_run_ten_leases_long_is_neither_lost_nor_doubled(tmp_path, pool):
    with shared_fleet(tmp_path, pool=pool, txsched_run_lease=LEASE) as fleet:
        fleet.once("gated", "long", on_crash="rerun")
        fleet.started("long")

        outlast_leases(fleet, "long", 10)
        fleet.open_gate("long")

        assert (fleet.statuses("long"), len(fleet.starts("long"))) == (["succeeded"], 1)


def test_while_the_store_is_down_no_run_starts_and_none_is_lost(project, start_redis):
    store = start_redis("--appendonly", "yes")
    fleet = Fleet(project, txsched_url=store.url, txsched_run_lease=LEASE).start()
    fleet.once("gated", "ending")
    fleet.once("job", "starting", options={"queue": "nowhere"})
    fleet.started("ending")
    (waiting,) = project.wait_until(lambda: fleet.schedules.history("starting"), "its run to open")
    (message,) = fleet.messages(waiting.key)

    store.stop()
    fleet.open_gate("ending")
    fleet.send_again(message, "celery")
    fleet.worker.wait_for_log("will be recorded when Redis is back")
    fleet.messages(waiting.key, 2)  # It has gone back to its queue.
    fleet.drain()
    assert fleet.starts("starting") == []
    store.start()

    assert fleet.statuses("ending") == fleet.statuses("starting") == ["succeeded"]
    assert len(fleet.starts("ending")) == len(fleet.starts("starting")) == 1


@pytest.mark.slow
def test_a_run_keeps_its_lease_while_the_broker_is_down(project, private_redis, start_redis):
    store = start_redis()
    fleet = Fleet(project, txsched_url=store.url, result_backend=None, txsched_run_lease=LEASE).start("-E")
    fleet.once("gated", "a")
    fleet.started("a")

    private_redis.kill()
    outlast_leases(fleet, "a", 2)
    fleet.open_gate("a")

    assert fleet.statuses("a") == ["succeeded"]
