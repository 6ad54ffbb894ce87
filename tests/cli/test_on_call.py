import io
from datetime import timedelta
from decimal import Decimal

import pytest
from kombu import Queue
from kombu.utils import json as kombu_json

from celery_txsched import InvalidSchedule, StoreUnavailable
from celery_txsched.cli import bulk

DECLARED = {"sync": {"task": "job", "schedule": 60, "options": {"priority": 3}}}


def latest(schedules, schedule_id):
    change = schedules.changes(schedule_id)[0]
    return change.action, change.by, change.note


@pytest.fixture
def failed(world, fail_jobs):
    """Three one-shots that have failed, of two tenants."""
    fail_jobs()
    for tenant, number in (None, 1), (None, 2), ("acme", 3):
        world.schedules.tenant(tenant).once(f"charge:{number}", world.job.s(number), after=0)
    world.work()
    world.during = None
    return list(world.ran)


@pytest.fixture
def many(world):
    for tenant in None, "acme":
        for name in "sync:1", "sync:2", "report":
            world.schedules.tenant(tenant).recurring(name, world.job.s(), every=60)
    return lambda state: {(each.tenant, each.id) for each in world.schedules.find(state=state, all_tenants=True)}


@pytest.mark.parametrize(
    ("args", "action"),
    [
        (["pause"], "paused"),
        (["cancel"], "cancelled"),
        (["edit", "--grace=5"], "edited"),
        (["move", "--after=5m"], "moved"),
        (["skip"], "skipped"),
        (["trigger"], "triggered"),
        (["retry"], "retried"),
        (["dismiss"], "dismissed"),
    ],
)
def test_each_verb_records_who_and_why_and_prints_json(cli, world, fail_jobs, args, action):
    acme = world.schedules.tenant("acme")
    acme.recurring("a", world.job.s(), every=60)
    fail_jobs()
    world.run(60)
    outcome = cli(*args, "a", "--tenant=acme", "--by=dana", "--note=Ticket 12", "--json")
    assert outcome.status == 0 and outcome.json.keys() & {"id", "key"}
    assert latest(acme, "a") == (action, "dana", "Ticket 12")
    assert "Did you mean that of --tenant=acme?" in cli(*args, "a").err


def test_a_pause_ends_by_itself(cli, world):
    world.schedules.recurring("a", world.job.s(), every=60)
    assert cli("pause", "a", "--for=150s").out == "Paused 'a' until 2027-01-04 12:02:30 UTC (in 2 min).\n"
    assert "resumes in 2 min" in cli("list").out and "12:02:30" in cli("show", "a").line("Resumes")
    world.run(200)
    assert world.starts() == [180]
    for wrong in ["--until=2020-01-01T00:00Z"], ["--for=1", "--until=2030-01-01T00:00Z"]:
        assert cli("pause", "a", *wrong).status == 2


def test_a_hold_keeps_everything_back_until_it_is_released(cli, world):
    world.schedules.tenant("acme").once("a", world.job.s(), after=10)
    assert "add --all-tenants" in cli("hold").err
    held = cli("hold", "--all-tenants", "--note=Migration", "--by=dana", "--json").json
    assert (held["all_tenants"], held["by"], held["note"]) == (True, "dana", "Migration")
    world.run(60)
    assert not world.ran and "Everything is held by dana" in cli("list", "--tenant=acme").err
    assert "Migration" in cli("show", "a", "--tenant=acme").line("Held")
    wrong = cli("release", "--tenant=acme")
    assert wrong.status == 1 and "Everything is held" in wrong.out
    assert cli("release").status == 0
    assert cli("release", "--all-tenants", "--json").json == {"released": True, "holds": []}
    world.work()
    assert world.starts() == [60]


def test_an_override_is_shown_until_it_is_reverted(cli, world):
    world.new_beat(DECLARED)
    edited = cli("edit", "sync", "--every=30m", "--queue=slow")
    assert "Every 30 min" in edited.out and "`txsched revert sync`" in edited.out
    assert world.schedules.get("sync").options.items() >= {"priority": 3, "queue": "slow"}.items()
    assert "overrides every" in cli("list").out and "every" in cli("show", "sync").line("Overrides")
    assert "like that already" in cli("edit", "sync", "--every=30m").out
    assert cli("revert", "sync", "--by=dana", "--note=Better").out.startswith("Reverted 'sync': Every 1 min")
    assert latest(world.schedules, "sync") == ("reverted", "dana", "Better")
    assert "overrides" not in cli("list").out and "has no override" in cli("revert", "sync").out


def test_a_new_queue_never_drops_options_that_can_not_be_read_here(cli, world, monkeypatch):
    world.new_beat({"in-code": {"task": "job", "schedule": 60, "options": {"priority": 3, "queue": Queue("fast")}}})
    world.schedules.recurring("typed", world.job.s(Decimal(1)).set(priority=3), every=60)
    with monkeypatch.context() as patch:
        patch.delitem(kombu_json._decoders, "decimal")
        for name in ("in-code", "typed"):
            refused = cli("edit", name, "--queue=slow")
            assert refused.status == 2 and "--options" in refused.err
    assert world.schedules.get("typed").options == {"priority": 3} and not world.schedules.get("in-code").overrides
    assert cli("edit", "in-code", "--queue=slow", "--options={}").status == 0


def test_an_edit_changes_only_what_is_named(cli, world):
    world.schedules.recurring("a", world.job.s(1, x=2), cron="0 9 * * *", grace=5, jitter=7, continue_on_error=False)
    revision = cli("show", "a", "--json").json["revision"]
    edited = cli("edit", "a", "--args=[3]", "--unset=grace", "--if-revision", revision, "--json").json
    assert (edited["args"], edited["kwargs"]) == ([3], {"x": 2})
    assert [edited["policy"][name] for name in ("grace", "jitter", "continue_on_error")] == [None, 7, False]
    assert cli("edit", "a", "--continue-on-error", "--if-revision", revision).status == 1
    assert cli("edit", "a", "--continue-on-error", "--json").json["policy"]["continue_on_error"]
    for wrong in [], ["--unset=note"], ["--unset=grace", "--grace=1"], ["--unset=cron"], ["--limit=nope"]:
        assert cli("edit", "a", *wrong).status == 2


def test_the_next_run_is_moved_or_skipped(cli, world):
    world.schedules.recurring("a", world.job.s(), every=60)
    assert "12:02:00" in cli("skip", "a").out
    assert "12:02:30" in cli("move", "a", "--at=2027-01-04T12:02:30Z").out
    assert cli("move", "a").status == 2
    world.run(180)
    assert world.starts() == [150, 180]


def test_a_trigger_has_its_own_arguments(cli, world):
    world.schedules.recurring("a", world.job.s(1, x=2), every=60)
    cli("trigger", "a", '--kwargs={"x": 5}')
    world.run(60)
    assert [(ran.args, ran.kwargs) for ran in world.ran] == [((1,), {"x": 5}), ((1,), {"x": 2})]


def test_what_failed_is_retried_under_its_own_keys(cli, world, failed):
    key = world.schedules.history("charge:1")[0].key
    assert key in cli("retry", "charge:1", "--key", key).out
    outcome = cli("retry", "--failing", "--all-tenants", "--yes", "--json")
    assert (outcome.status, outcome.json["changed"]) == (1, 2)
    assert "is open already" in outcome.json["refused"][0]["reason"]
    world.work()
    assert sorted(ran.occurrence.key for ran in world.ran[3:]) == sorted(ran.occurrence.key for ran in failed)
    assert cli("retry", "--failing", "--all-tenants").out.startswith("Nothing to retry")


def test_failures_are_dismissed(cli, world, failed):
    assert cli("dismiss", "--prefix=charge", "--yes").out == "Dismissed 2 schedules.\n"
    assert [each.id for each in world.schedules.find(failing=True, all_tenants=True)] == ["charge:3"]
    assert cli("dismiss", "charge:1").out == "'charge:1' was not failing.\n"
    assert world.statuses("charge:1") == ["failed"]


@pytest.mark.parametrize("answer", ["n\n", ""])
@pytest.mark.parametrize(
    "args", [["pause", "--all-tenants"], ["cancel", "--search=NC"], ["delete-all", "--tenant=acme"]]
)
def test_nothing_changes_in_bulk_without_a_yes(cli, world, many, contents, monkeypatch, args, answer):
    before = contents(world)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    outcome = cli(*args)
    assert outcome.status == 1 and " schedules" in outcome.err and "--yes" in outcome.err
    assert cli(*args, "--dry-run").out.endswith("Nothing was changed.\n")
    assert contents(world) == before


def test_filters_choose_what_is_changed(cli, world, many, monkeypatch):
    monkeypatch.setattr(bulk, "_BATCH", 2)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    world.schedules.pause("sync:1", "Its own reason")
    rehearsal = cli("pause", "--search=YNC", "--all-tenants", "--dry-run", "--json").json
    assert (rehearsal["matched"], rehearsal["schedules"][0]) == (3, {"tenant": None, "id": "sync:2"})
    outcome = cli("pause", "--search=YNC", "--all-tenants", "--note=Vendor", "--by=dana")
    assert "Pause 3 schedules?" in outcome.err and outcome.out.strip() == "Paused 3 schedules."
    assert many("active") == {(None, "report"), ("acme", "report")}
    assert latest(world.schedules.tenant("acme"), "sync:2") == ("paused", "dana", "Vendor")
    assert world.schedules.get("sync:1").note == "Its own reason"
    cli("resume", "--tenant=acme", "--yes")
    cli("cancel", "--state=paused", "--all-tenants", "--yes")
    assert many("cancelled") == {(None, "sync:1"), (None, "sync:2")} and not many("paused")


def test_only_what_was_counted_and_still_matches_is_changed(cli, world, many, monkeypatch):
    def meanwhile(_):
        world.schedules.resume("sync:1")
        world.schedules.pause("report")

    cli("pause", "--prefix=sync", "--yes")
    monkeypatch.setattr(bulk, "ask", meanwhile)
    assert cli("cancel", "--state=paused").out == "Cancelled 1 schedule. 1 more no longer matched.\n"
    assert many("cancelled") == {(None, "sync:2")}


def test_an_outage_half_way_says_how_far_it_came(cli, many, monkeypatch):
    def schedules_of(tenant, real=bulk.schedules_of):
        if tenant:
            raise StoreUnavailable("Redis is unavailable.")
        return real(tenant)

    monkeypatch.setattr(bulk, "schedules_of", schedules_of)
    outcome = cli("pause", "--all-tenants", "--yes")
    assert outcome.status == 3 and "Paused at least 3 of 6" in outcome.err


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["--search= "],
        ["--prefix=", "--all-tenants"],
        ["report", "--failing"],
        ["report", "--all-tenants"],
        ["report", "--dry-run"],
    ],
)
def test_it_takes_an_id_or_filters(cli, many, args):
    assert cli("cancel", "--yes", *args).status == 2 and not many("cancelled")


def test_a_tenant_is_deleted(cli, many):
    assert cli("delete-all", "--yes").status == 2
    assert cli("delete-all", "--tenant=acme", "--yes", "--json").json["deleted"] == 3
    assert {tenant for tenant, _ in many(None)} == {None}


def test_a_limit_is_set_used_and_deleted(cli, world):
    assert cli("add", "a", "job", "--after=0", "--limit=vendor").status == 2
    cli("limit", "set", "vendor", "--at-once=2", "--rate=100/m")
    shut = cli("limit", "set", "vendor", "--at-once=0", "--keep").out
    assert shut == "Limit 'vendor' is now --at-once 0 --rate 100/m.\nIt was --at-once 2 --rate 100/m.\n"
    added = cli("add", "a", "job", "--every=60", "--limit=vendor", "--expect-success-within=1h", "--json").json
    assert added["schedule"]["policy"]["expect_success_within"] == timedelta(hours=1).total_seconds()
    cli("add", "b", "job", "--after=1h")
    world.run(60)
    assert cli("limit", "list").line("vendor") == "vendor 0 100/m - 0 0 1"
    assert cli("limit", "show", "vendor").line("Waiting") == "Waiting 1"
    assert "waiting for vendor" in cli("list").line("a ") and "vendor" in cli("show", "a").line("Waiting")
    assert [each["id"] for each in cli("list", "--waiting-for=vendor", "--json").json] == ["a"]
    assert cli("limit", "delete", "vendor").status == 2
    assert cli("limit", "set", "vendor", "--at-once=1", "--json").json["rate"] is None
    world.work()
    assert world.starts() == [60]
    cli("delete", "a")
    assert "Did you mean 'vendor'?" in cli("limit", "show", "vendr").err
    assert [cli("limit", "delete", "vendor").status for _ in range(2)] == [0, 1]


def test_a_command_that_may_have_missed_its_aim_says_so(cli, many):
    assert "Tenants' schedules are left out" in cli("pause", "--prefix=sync:", "--yes").err
    assert cli("pause", "--prefix=sync:", "--all-tenants", "--dry-run").err == ""
    assert "'acne' has no schedules" in cli("hold", "--tenant=acne").err
    assert cli("hold", "--tenant=acme", "--by=bob", "--note=Unpaid").err == ""
    assert "held by bob" in cli("hold", "--tenant=acme", "--for=1h").err
    assert cli("limit", "set", "vendor", "--at-once=5").err == ""
    assert "'vendor' is as it was" in cli("limit", "set", "vendro", "--at-once=0").err


def test_a_pause_that_a_hold_keeps_past_its_end_is_not_said_to_have_resumed(cli, world):
    world.schedules.recurring("a", world.job.s(), every=60)
    cli("pause", "a", "--for=1m")
    cli("hold")
    world.run(180)
    assert "was to resume 2 min ago" in cli("list").out


@pytest.mark.parametrize(("keyword", "advice"), [("at", "Use move"), ("task", "Place"), ("queue", "options=")])
def test_edit_says_where_to_change_what_it_cannot(world, keyword, advice):
    with pytest.raises(InvalidSchedule, match=advice):
        world.schedules.edit("a", **{keyword: "x"})


def test_the_runbook_frees_a_schedule_from_a_queue_that_nobody_serves(cli, world):
    world.schedules.recurring("a", world.job.s().set(queue="gpu"), every=60)
    world.advance(60)
    world.fire()
    cli("edit", "a", "--queue=celery")
    assert "'gpu'" in cli("why", "a").out
    cli("pause", "a")
    cli("resume", "a")
    world.run(60)
    assert world.starts() == [120]
