import pytest
from celery import chord

from celery_txsched.store.keys import address_of


def test_with_no_worker_up_every_schedule_has_state_zone_next_run_and_last_result(cli, world):
    world.schedules.recurring("report", world.job.s(), cron="0 22 * * *", time_zone="Asia/Tokyo")
    world.schedules.recurring("poll", world.job.s(), every=3600)
    world.schedules.once("expiry", world.job.s(), after=86_400 * 30)
    world.run(3600)
    world.schedules.pause("report", "Quarter end")
    world.advance(3600)
    world.fire()

    listed = cli("list")

    assert listed.line("expiry") == "expiry active job Once - in 30 d -"
    assert listed.line("poll") == "poll active job Every 1 h - in 1 h succeeded 1 h ago, queued now"
    assert listed.line("report") == "report paused job At 22:00, every day Asia/Tokyo - succeeded 1 h ago Quarter end"
    expiry, poll, report = cli("list", "--json").json
    assert (poll["next_run_at"], poll["last_run"]["status"]) == ("2027-01-04T15:00:00.000Z", "succeeded")
    assert (report["state"], report["cadence"]["time_zone"], report["next_run_at"]) == ("paused", "Asia/Tokyo", None)
    assert expiry["cadence"] is None


def test_in_the_morning_the_nights_failure_and_pause_can_be_read(cli, world, fail_jobs):
    world.schedules.recurring("nightly", world.job.s(), cron="0 2 * * *")
    world.schedules.recurring("sync", world.job.s(), every=60)
    cli("pause", "sync", "--note", "Vendor is down", "--by", "on-call")
    fail_jobs(after=95)
    world.run(20 * 3600)

    assert (
        cli("history", "nightly").line("2027").startswith("2027-01-05 02:00:00 UTC failed 6 h ago 1 min 35 s worker1")
    )
    assert "ConnectionError: no route to vendor" in cli("history", "nightly").line("2027")
    assert cli("show", "nightly").line("State") == "State active, failing"
    assert "2027-01-04 12:00:00 UTC paused on-call Vendor is down" in " ".join(cli("show", "sync").out.split())
    (run,) = cli("history", "nightly", "--json").json
    assert (run["started_at"], run["finished_at"]) == ("2027-01-05T02:00:00.000Z", "2027-01-05T02:01:35.000Z")


def test_reading_with_an_empty_beat_schedule_changes_nothing(cli, world, contents):
    world.new_beat({"declared": {"task": "job", "schedule": 60}}).close()
    world.advance(600)
    before = contents(world)
    for args in (["list"], ["status"], ["show", "declared"], ["history", "declared"], ["diff"]):
        assert cli(*args).out
    assert cli("doctor", "--timeout=1ms").out
    assert before and contents(world) == before


def test_reading_does_not_create_a_namespace(cli, world, contents):
    assert cli("list").out == "There are no schedules here.\n"
    assert cli("list", "--json").json == []
    assert (cli("status").status, cli("pause", "a").status, cli("diff").status) == (1, 1, 0)
    assert contents(world) == {}


def test_the_json_of_a_schedule_keeps_its_fields(cli, world):
    world.schedules.recurring("a", world.job.s(1, b=2), every=60, grace=30)
    world.run(60)
    shown = cli("show", "a", "--json").json
    assert set(shown) >= {
        *("id", "tenant", "state", "cadence", "task", "args", "kwargs", "options", "policy", "declared", "note"),
        *("next_due_at", "next_run_at", "retry_at", "last_error", "attempt", "generation", "failing", "last_run"),
        *("run_count", "failure_count", "created_at", "created_by", "upcoming", "history", "changes"),
    }
    assert (shown["args"], shown["kwargs"], shown["policy"]["grace"]) == ([1], {"b": 2}, 30)
    assert shown["upcoming"][:2] == ["2027-01-04T12:02:00.000Z", "2027-01-04T12:03:00.000Z"]
    assert [run["status"] for run in shown["history"]] == ["succeeded"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["a:1", "a:2", "b"]),
        (["--prefix", "a:"], ["a:1", "a:2"]),
        (["--state", "paused"], ["a:2"]),
        (["--failing"], ["b"]),
        (["--parent", "user:1"], ["a:1"]),
        (["--tenant", "acme"], ["theirs"]),
        (["--all-tenants"], ["a:1", "a:2", "b", "theirs"]),
        (["--limit", "2"], ["a:1", "a:2"]),
    ],
)
def test_filters(cli, world, fail_jobs, options, expected):
    world.schedules.once("a:1", world.job.s(), after=60, parents=["user:1"])
    world.schedules.once("a:2", world.job.s(), after=60, auto_start=False)
    world.schedules.recurring("b", world.job.s(), every=5)
    world.schedules.tenant("acme").once("theirs", world.job.s(), after=60)
    fail_jobs()
    world.run(5)
    assert [each["id"] for each in cli("list", "--json", *options).json] == expected


def test_a_list_says_what_it_left_out(cli, world):
    with world.schedules.batch() as batch:
        for n in range(201):
            batch.once(f"s{n:03}", world.job.s(), after=60)
    listed = cli("list")
    assert len(listed.out.splitlines()) == 201 and "first 200" in listed.err
    assert len(cli("list", "--json").json) == 201
    assert cli("list", "--prefix", "s000").err == ""
    world.schedules.tenant("acme").once("theirs", world.job.s(), after=60)
    assert "--all-tenants" in cli("list", "--prefix", "s000").err


@pytest.mark.parametrize("columns", [60, 80, 160])
def test_a_terminal_is_not_overrun_and_nothing_is_cut(cli, world, fail_jobs, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    name = "Q" * 150
    world.schedules.recurring(name, world.job.s(), cron="* * * * MON-FRI", time_zone="America/Argentina/Buenos_Aires")
    fail_jobs("J" * 90)
    world.run(60)
    for args in (["list"], ["show", name], ["history", name]):
        out = cli(*args).out
        assert max(map(len, out.splitlines())) <= columns and "…" not in out
        assert out.count("J") in (90, 180) and out.count("Q") in (0, 150, 300)
    assert cli("list").out.count("Q") >= 150


@pytest.mark.parametrize("verb", ["show", "history", "pause", "resume", "cancel", "delete", "trigger"])
def test_a_misspelt_id_gets_a_suggestion(cli, world, verb):
    world.schedules.recurring("nightly-report", world.job.s(), every=60)
    outcome = cli(verb, "nightly-reprot")
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err == "Error: There is no schedule 'nightly-reprot'. Did you mean 'nightly-report'?\n"


def test_suggestions_cover_tenants_and_parts_of_ids(cli, world):
    world.schedules.recurring("billing.tasks.send_digest", world.job.s(), every=60)
    world.schedules.tenant("acme").once("theirs", world.job.s(), after=60)
    assert "'billing.tasks.send_digest'" in cli("show", "digest").err
    assert "--tenant=acme" in cli("show", "theirs").err
    assert "leave out --tenant" in cli("show", "billing.tasks.send_digest", "--tenant=acme").err
    assert "Did you mean" not in cli("show", "their").err


def test_a_suggestion_and_the_status_read_little_of_a_large_store(cli, world, monkeypatch):
    world.schedules.once("zebra-report", world.job.s(), after=60)
    partition, others = world.store.namespace.partition_of(None), [address_of(None, f"x:{n}") for n in range(20_000)]
    world.redis.zadd(partition.labels, {b"a" + address: 0 for address in others})
    world.redis.zadd(partition.due, dict.fromkeys(others, 1))
    world.leaks_on_purpose, replies, send = True, [], world.store.link.send
    monkeypatch.setattr(world.store.link, "send", lambda *args: replies.append(send(*args)) or replies[-1])

    assert "'zebra-report'" in cli("show", "zebar-report").err
    assert cli("status", "--json").json["due"] == 20_000
    assert len(replies) < 30 and len(repr(replies)) < 20_000


def test_a_run_that_waits_for_its_retry_has_no_duration(cli, world):
    world.during = lambda: world.job.retry(countdown=3600)
    world.schedules.once("a", world.job, after=0)
    world.fire()
    world.deliver(*world.take())
    world.advance(600)
    assert "retrying 10 min ago - " in cli("history", "a").line("2027")


def test_failing_is_accepted_as_a_state(cli, world, fail_jobs):
    world.schedules.recurring("bad", world.job.s(), every=60)
    world.schedules.recurring("good", world.job.s(), every=3600)
    fail_jobs()
    world.run(60)
    assert [each["id"] for each in cli("list", "--state=failing", "--json").json] == ["bad"]


def test_the_tenants_that_have_an_id_are_named_however_large_they_are(cli, world):
    for tenant in (None, "acme"):
        for number in range(101):
            world.schedules.tenant(tenant).once(f"a{number}", world.job.s(), after=60)
    for tenant in ("acme", "zenith"):
        world.schedules.tenant(tenant).once("trial", world.job.s(), after=60)
    assert "--tenant=acme or --tenant=zenith?" in cli("show", "trial").err


def test_a_canvas_is_shown_as_its_tasks(cli, world):
    job = world.job
    world.schedules.once("chain", job.s(1) | job.s(full=True), after=60)
    world.schedules.once("chord", chord([job.s(1), job.s(2)], job.s()), after=60)
    outcome = cli("show", "chain")
    assert outcome.line("Task") == "Task chain(job(1), job(full=true))" and "{" not in outcome.out
    assert cli("show", "chord").line("Task") == "Task chord([job(1), job(2)], job())"
