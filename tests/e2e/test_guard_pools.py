"""What the guard promises on every pool."""

from datetime import datetime, timedelta, timezone

import pytest
from celery import chord, group

from tests.support.fleet import Monitor, shared_fleet

LEASE = 2
POOLS = ["prefork", "threads", "solo", "gevent", "spawn", pytest.param("eventlet", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=POOLS)
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def fleet(pool, tmp_path_factory):
    with shared_fleet(tmp_path_factory.mktemp(pool), "-E", pool=pool, txsched_run_lease=LEASE) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def monitor(fleet):
    with Monitor(fleet) as monitor:
        yield monitor


def test_a_duplicate_leaves_the_result_and_links_alone(fleet, pool):
    fleet.once("job", "linked", options={"link": fleet.call("callback", name="link")})
    (run,) = fleet.runs("linked")
    result = fleet.result(run.key)

    fleet.duplicate(run.key)
    fleet.drain()

    (start,) = fleet.starts("linked")
    assert (run.status, start["key"], start["task_id"]) == ("succeeded", run.key, run.key)
    assert (start["imported_by"] == start["pid"]) == (pool != "prefork")
    assert (result["status"], result["result"]) == ("SUCCESS", "linked")
    assert fleet.result(run.key) == result
    assert fleet.started("link")["key"] is None
    assert len(fleet.starts("link")) == 1


def test_a_duplicate_even_if_expired_leaves_a_failure_and_its_errbacks_alone(fleet, monitor):
    fleet.once("fail", "failing", options={"link_error": fleet.call("callback", name="errback").set(immutable=True)})
    (run,) = fleet.runs("failing")
    result, row = fleet.result(run.key), monitor.row(run.key, after="task-failed")

    fleet.duplicate(run.key)
    fleet.send_again(fleet.messages(run.key)[0], expires="2020-01-01T00:00:00+00:00")
    fleet.worker.wait_for_log(f"Discarding revoked task: tasks.fail[{run.key}]")
    monitor.catch_up()

    assert (run.status, run.error, result["status"]) == ("failed", "ValueError: failing", "FAILURE")
    assert repr(fleet.result(run.key)) == repr(result)
    assert fleet.runs("failing") == [run]
    assert (len(fleet.starts("failing")), len(fleet.starts("errback"))) == (1, 1)
    assert monitor.row(run.key) == row


@pytest.mark.parametrize(
    ("task", "retries", "status", "state"),
    [
        ("retry_twice", [0, 1, 2], "succeeded", "SUCCESS"),
        ("autoretry", [0, 1], "failed", "FAILURE"),
        ("replaced", [0, 1, 0, 1, 2], "succeeded", "SUCCESS"),
    ],
)
def test_retries_and_replacements_run_and_their_duplicates_do_not(fleet, task, retries, status, state):
    fleet.once(task, task)
    (run,) = fleet.runs(task)

    fleet.duplicate(run.key, len(retries))

    assert (run.status, run.retries) == (status, retries[-1])
    assert [start["retries"] for start in fleet.starts(task)] == retries
    assert {(start["key"], start["due_at"]) for start in fleet.starts(task)} == {(run.key, run.due_at.isoformat())}
    # An attempt that is slow to store RETRY may overwrite its successor's result, with or without the guard.
    assert fleet.result(run.key)["status"] in (state, "RETRY")


def test_the_tenant_reaches_children_links_and_canvases_and_no_later_task(fleet):
    work = fleet.call("branch_out", "acme").set(link=fleet.call("place", name="acme-link"))
    fleet.schedules.tenant("acme").once("branch", work, after=0)
    names = ["acme", *(f"acme-{part}" for part in ("child", "first", "second", "head1", "head2", "body", "link"))]
    assert {name: fleet.started(name)["tenant"] for name in names} == dict.fromkeys(names, "acme")

    for number in range(6):
        fleet.call("place", name="plain").apply_async(ignore_result=True)
        start = fleet.started("plain", number + 1)
        assert (start["tenant"], start["key"]) == (None, None)


def test_tasks_that_run_side_by_side_keep_their_own_tenants(fleet, pool):
    for tenant in ("left", "right"):
        fleet.schedules.tenant(tenant).once("side", fleet.call("place_after_gate", tenant), after=0)
        if pool != "solo":
            fleet.started(f"{tenant}-waiting")
    fleet.open_gate("left-waiting")
    fleet.open_gate("right-waiting")

    for tenant in ("left", "right"):
        (run,) = fleet.runs("side", tenant=tenant)
        assert (fleet.started(tenant)["tenant"], fleet.started(tenant)["key"]) == (tenant, run.key)


def test_a_chain_a_group_and_a_chord_are_launched_once(fleet):
    def step(name):
        return fleet.call("callback", name=name)

    canvases = {
        "chain": step("c1") | step("c2"),
        "group": group(step("g1"), step("g2")),
        "chord": chord([step("h1"), step("h2")], step("body")),
    }
    for name, canvas in canvases.items():
        fleet.schedules.once(name, canvas, after=0)
    for name in canvases:
        (run,) = fleet.runs(name)
        assert run.status == "succeeded"
        fleet.duplicate(run.key)
    steps = ("c1", "c2", "g1", "g2", "h1", "h2", "body")
    for name in steps:
        fleet.started(name)
    fleet.drain()

    assert [len(fleet.starts(name)) for name in steps] == [1] * len(steps)


def test_runs_steer_their_schedules_on_a_json_backend(fleet):
    fleet.once("page", "pages")
    fleet.schedules.recurring("quitter", fleet.call("give_up", "quitter"), every=3600, initial_delay=0)

    runs = {name: fleet.runs(name) for name in ("quitter", "returns-timedelta", "returns-datetime")}
    runs["pages"] = fleet.runs("pages", 3)

    for run in [run for some in runs.values() for run in some]:
        assert (run.status, run.error, fleet.result(run.key)["status"]) == ("succeeded", None, "SUCCESS")
    assert [start["number"] for start in fleet.starts("pages")] == [1, 2, 3]
    assert (fleet.schedules.get("quitter").state, len(fleet.starts("quitter"))) == ("cancelled", 1)
    two_days_on = runs["returns-timedelta"][0].finished_at + timedelta(days=2)
    assert fleet.schedules.get("returns-timedelta").next_due_at == two_days_on
    assert fleet.schedules.get("returns-datetime").next_due_at == datetime(2100, 1, 1, tzinfo=timezone.utc)


def test_monitors_see_a_run_under_its_own_name_and_never_its_duplicate(fleet, monitor):
    fleet.once("gated", "watched")
    key = fleet.started("watched")["key"]
    running = monitor.row(key, after="task-started")
    fleet.open_gate("watched")
    finished = monitor.row(key, after="task-succeeded")

    fleet.duplicate(key)
    monitor.catch_up()

    assert (running["name"], running["state"], running["worker"]) == ("tasks.gated", "STARTED", "worker1@localhost")
    assert "'watched'" in running["args"]
    assert (finished["state"], finished["result"]) == ("SUCCESS", "'watched'")
    assert finished["received"] <= finished["started"] <= finished["succeeded"]
    assert monitor.types(key) == ["task-received", "task-started", "task-succeeded"]
    assert monitor.row(key) == finished


def test_a_task_that_never_yields_keeps_its_lease(fleet, pool):
    ways = {"prefork": "holding the GIL", "spawn": "holding the GIL", "gevent": "spinning", "eventlet": "spinning"}
    fleet.once("never_yield", "stubborn", 2 * LEASE, ways.get(pool, "in a C call"), on_crash="rerun")

    assert fleet.statuses("stubborn") == ["succeeded"]
    assert len(fleet.starts("stubborn")) == 1


def test_a_task_that_exits_or_raises_a_base_exception_ends_its_run(fleet, pool):
    # Celery's solo worker survives neither, so this comes last.
    if pool != "solo":
        fleet.once("leave", "escaping")
        assert fleet.statuses("escaping") == ["failed" if pool in ("prefork", "spawn") else "lost"]

    fleet.once("leave", "exiting")

    (run,) = fleet.runs("exiting")
    assert run.status == "lost" and "went silent" not in run.error
