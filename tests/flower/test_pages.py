"""What someone on call reads on the pages."""

from datetime import timedelta

import pytest
from celery.schedules import solar

from celery_txsched.client.context import acting_user
from celery_txsched.service.wording import as_json
from celery_txsched.store.keys import address_of

MARKUP = "\"'><img src=x onerror=alert(1)></script>{{ 1 }}"


def fail(text="the gateway said no"):
    raise ConnectionError(text)


def test_with_no_worker_up_every_schedule_has_its_state_zone_next_run_and_last_result(world, site):
    world.schedules.recurring("hourly", world.job, cron="0 * * * *", time_zone="Asia/Tokyo")
    world.schedules.recurring("held", world.job, every=90, auto_start=False)
    world.schedules.tenant("acme").once("later", world.job, after=timedelta(days=30))
    world.schedules.once("done", world.job, after=1)
    world.run(3600 + 300)

    reply = site.get("/schedules")
    assert {
        name: [cell.text for cell in row.find("td")[1:]] for name, row in reply.rows.items() if "." not in name
    } == {
        "done": ["finished", "Once", "—", "succeeded 1 h ago", "Trigger"],
        "held": ["paused", "Every 1 min 30 s", "—", "not run yet", "Resume Trigger"],
        "hourly": [
            "active",
            "Every hour Asia/Tokyo",
            "in 55 min Mon 23:00 JST",
            "succeeded 5 min ago",
            "Pause Trigger",
        ],
        "later": ["active", "Once", "in 30 d 03 Feb 2027, 12:00 UTC", "not run yet", "Pause Trigger"],
    }
    assert "No guarded worker is running." in reply.page.one("#tx-health").text


def test_a_flower_started_in_the_morning_tells_the_story_of_the_night(world, serve):
    def fail_slowly():
        world.advance(42)
        fail("the disk is full")

    world.schedules.recurring("backup", world.job, cron="0 2 * * *")
    world.schedules.recurring("mail", world.job, cron="0 6 * * *")
    world.now, world.during = "2027-01-05T02:00:00+00:00", fail_slowly
    world.work()
    token = acting_user.set("on-call")
    world.schedules.pause("mail", "the template is broken")
    acting_user.reset(token)
    world.now = "2027-01-05T08:00:00+00:00"

    site = serve()
    rows = site.get("/schedules").rows
    assert rows["backup"].one(".tx-remark").text == "Failed 6 h ago: ConnectionError: the disk is full"
    assert rows["mail"].one(".tx-remark").text == "Paused by on-call, 6 h ago: the template is broken"
    history = site.get("/schedules/show", id="backup").page.one("#tx-history")
    status, due, _, duration, worker, _, error = (cell.text for cell in history.find("td"))
    assert (status, due, duration, worker) == ("failed Retry", "Tue 05 Jan 2027, 02:00:00 UTC", "42 s", "worker1")
    assert error == "ConnectionError: the disk is full"
    changes = site.get("/schedules/show", id="mail").page.one("#tx-changes").find("li")
    assert changes[0].text == "Paused by on-call Tue 02:00:42 UTC, 6 h ago the template is broken"


def test_a_task_that_always_fails_looks_unhealthy(world, site):
    world.schedules.recurring("charge", world.job, every=60)
    world.schedules.recurring("fine", world.job, every=3600)
    world.run(60)
    world.during = fail
    world.run(180)

    reply = site.get("/schedules", state="failing")
    (row,) = reply.rows.values()
    assert row.one(".tx-badge").text == "failing"
    assert "3 in a row: ConnectionError: the gateway said no" in row.one(".tx-remark").text
    strip = [cell.attributes.get("class") for cell in row.one(".tx-strip").find("i")]
    assert strip == [None] * 8 + ["tx-succeeded"] + ["tx-failed"] * 3
    assert "1 schedule is failing." in reply.page.one("#tx-health").text


def test_a_refusal_shows_its_reason_and_can_be_retried(world, site):
    world.schedules.recurring("report", world.job, every=60, initial_delay=0)
    world.beat.refusal = "the queue is full"
    world.fire()
    heading = site.get("/schedules/show", id="report").page.one("#tx-heading")
    assert heading.one(".tx-notice").text == "Refused, next try in 30 s: the queue is full"
    assert [button.text for button in heading.find("button")][:3] == ["Pause", "Send now", "Trigger"]


def test_it_tells_waiting_for_a_beat_from_waiting_for_a_worker(world, site):
    world.schedules.once("sent", world.job, after=0)
    world.fire()
    world.schedules.once("overdue", world.job, after=0)
    world.advance(300)

    rows = site.get("/schedules").rows
    assert rows["sent"].one(".tx-remark").text == "A run sent to queue “celery” 5 min ago has not started"
    assert rows["overdue"].one(".tx-remark").text == "It has waited 5 min for a beat"
    assert list(site.get("/schedules", state="late").rows) == ["overdue"]


def test_the_verdict_follows_the_beats_and_workers(world, site):
    assert site.get("/schedules").page.one(".tx-verdict").one("h1").text == "Not firing on time"
    world.fire()
    assert site.get("/schedules").page.one(".tx-verdict").one("h1").text == "Needs attention"
    world.announce_worker()
    assert site.get("/schedules").page.one(".tx-verdict").one("h1").text == "All is well"


def test_each_kind_of_nothing_says_what_it_is(world, site):
    assert "Nothing is scheduled yet" in site.get("/schedules").page.text
    assert not world.redis.keys(f"{world.store.settings.namespace}:*")
    world.schedules.recurring("report", world.job, every=60)
    for path, query, status, words in [
        ("/schedules", {"state": "failing"}, 200, "Nothing is failing"),
        ("/schedules", {"search": "other"}, 200, "No schedule matches"),
        ("/schedules", {"state": "odd"}, 400, "state is 'odd'. Give 'failing' or"),
        ("/schedules/show", {"id": "report"}, 200, "It has not run yet."),
        ("/schedules/show", {"id": "report", "tenant": "acme"}, 404, "no schedule 'report' of tenant 'acme'"),
    ]:
        reply = site.get(path, **query)
        assert (reply.status, words in reply.page.text) == (status, True)


def test_users_text_stays_text(world, serve):
    site = serve(allow_edit=True)
    schedules = world.schedules.tenant(MARKUP)
    schedules.recurring(MARKUP, world.job.s(MARKUP, key=MARKUP).set(headers={"h": MARKUP}), every=60, parents=[MARKUP])
    schedules.recurring(f"{MARKUP}2", world.app.signature(MARKUP), every=3600)
    world.during = lambda: fail(MARKUP)
    world.run(60)
    token = acting_user.set(MARKUP)
    schedules.pause(MARKUP, MARKUP)
    acting_user.reset(token)
    schedules.hold(MARKUP)
    schedules.set_limit(MARKUP, at_once=1)

    for path, query in [
        ("/schedules", {"search": MARKUP, "tenant": MARKUP}),
        ("/schedules", {"state": MARKUP}),
        ("/schedules/show", {"id": MARKUP, "tenant": MARKUP}),
        ("/schedules/show", {"id": f"{MARKUP}2", "tenant": MARKUP}),
        ("/schedules/show", {"id": MARKUP}),
        ("/schedules/show", {"id": MARKUP, "tenant": MARKUP, "at": MARKUP}),
        ("/schedules/form", {"id": MARKUP, "tenant": MARKUP}),
        ("/schedules/rows", {"id": MARKUP, "tenant_of": ""}),
    ]:
        reply = site.get(path, **query)
        assert "<img src=x" in reply.page.text
        assert "<img src=x" not in reply.body
    reply = site.get("/api/schedules")
    assert "<" not in reply.body
    assert MARKUP in [schedule["note"] for schedule in reply.json["schedules"]]


@pytest.mark.parametrize("name", ["..", "a/../b", "a b+c%20&d=e#f?", " line\r\nbreak\t\0 ", "日本:語", "static/x.js"])
def test_links_and_buttons_reach_any_id_of_any_tenant(world, site, name):
    world.schedules.tenant(name).recurring(name, world.job, every=60)
    (row,) = site.get("/schedules").rows.values()
    page_link, tenant_link = (link.attributes["href"] for link in row.find("a"))
    assert len(site.get(tenant_link).rows) == 1
    button = site.get(page_link).page.one("#tx-heading").find("button")[0]
    site.post(f"/api/schedules/pause?{button.attributes['data-query']}")
    assert world.schedules.tenant(name).get(name).state == "paused"


def test_a_run_links_to_flowers_task_page_only_if_there_is_one(world, site):
    world.schedules.recurring("report", world.job, every=60)
    world.run(120)
    seen, _ = (run.key for run in world.schedules.history("report"))
    event = {"type": "task-received", "uuid": seen, "name": "job", "hostname": "worker1"}
    site.flower.events.state.event(event | {"timestamp": 1.0, "local_received": 1.0, "clock": 1})

    link = site.get("/schedules/show", id="report").page.one("#tx-history").one("a")
    assert link.attributes["href"] == f"/task/{seen}"
    task_page = site.get(link.attributes["href"]).page
    assert [tab.text for tab in task_page.find("ul")[0].find("a")] == ["Workers", "Tasks", "Broker", "Schedules"]


def test_arguments_are_cut_short_and_hidden_as_flower_hides_them(world, serve):
    def without_kwargs(task):
        task.kwargs = "withheld"
        return task

    world.schedules.once("large", world.job.s("x" * 500_000, card="4111-1111"), after=60)
    world.schedules.once("masked", world.job.s("4111-1111").set(argsrepr="(card)"), after=60)
    site = serve(format_task=without_kwargs)
    large, masked = (site.get("/schedules/show", id=name).body for name in ("large", "masked"))
    assert "4111-1111" not in large + masked
    assert "withheld" in large and "(card)" in masked
    assert "more characters" in large and len(large) < 50_000


@pytest.mark.parametrize("hider", ["argsrepr", "link", "format_task"])
@pytest.mark.parametrize("padding", [0, 2000, 100_000])
def test_an_error_that_may_quote_hidden_arguments_shows_only_its_type(world, serve, hider, padding):
    def without_args(task):
        task.args = "withheld"
        return task

    options = {"argsrepr": {"argsrepr": "(card)"}, "link": {"link_error": world.job.s(1).set(kwargsrepr="{}")}}
    what = world.job.s("4111-1111", "x" * padding).set(**options.get(hider, {}))
    world.during = lambda: int("4111-1111")
    world.schedules.recurring("a", what, every=60, continue_on_error=False)
    world.run(60)
    world.schedules.resume("a")
    world.run(60)

    site = serve(format_task=without_args if hider == "format_task" else None)
    first = world.schedules.history("a")[-1]
    pages = [site.get("/schedules"), site.get("/schedules/rows", id="a", tenant_of="")]
    pages += [site.get("/schedules/show", id="a"), site.get("/schedules/show", id="a", at=first.due_at.isoformat())]
    for page in pages:
        assert "ValueError: …" in page.body and "invalid literal" not in page.body
    assert "4111-1111" in site.get("/api/schedules/show", id="a").json["history"][0]["error"]


def test_unusual_schedules_have_pages(world, site):
    world.new_beat({"dawn": {"task": "job", "schedule": solar("sunrise", 52, 5, app=world.app)}})
    world.schedules.once("far", world.job, at="8999-12-31T23:00:00Z")
    world.schedules.recurring("poll", world.job, delay=30, jitter=5, end_at="2030-01-01T00:00:00Z", initial_delay=0)
    world.schedules.recurring("gone", world.job, every=30)
    world.schedules.cancel("gone")

    assert {"dawn", "far", "poll", "gone"} <= set(site.get("/schedules").rows)
    pages = {name: site.get("/schedules/show", id=name).page for name in ("dawn", "far", "poll", "gone")}
    assert "sunrise" in pages["dawn"].one("#tx-definition").text
    assert "31 Dec 8999" in pages["far"].one("#tx-upcoming").text
    assert "jitter: 5 s" in pages["poll"].one("#tx-definition").text
    assert pages["gone"].one("#tx-heading").find("button") == []


def test_a_damaged_record_is_owned_up_to_and_hides_no_other(world, site):
    for name in ("damaged", "sound"):
        world.schedules.recurring(name, world.job, every=60)
    world.redis.set(world.store.namespace.partition_of(None).record(address_of(None, "damaged")), b"nonsense")

    reply = site.get("/schedules")
    assert list(reply.rows) == ["sound"]
    assert "1 record that can't be read" in reply.page.one(".tx-hint").text
    assert "Delete it, and place it again." in site.get("/schedules/show", id="damaged").page.text
    world.schedules.delete("damaged")


def test_the_next_run_is_when_it_fires(world, site):
    world.schedules.recurring("report", world.job, cron="0 13 * * *", jitter=3000)
    world.advance(3601)
    (row,) = site.get("/schedules").rows.values()
    shown = site.get("/api/schedules/show", id="report").json
    (lane,) = site.get("/api/schedules/timeline").json["lanes"]
    world.run(3000)
    (ran,) = world.ran
    assert shown["firings"][0] == lane["times"][0] == as_json(ran.at)
    assert shown["upcoming"][0] == shown["schedule"]["next_due_at"] != as_json(ran.at)
    assert row.one(".tx-next").text.startswith("in ") and f"{ran.at:%H:%M:%S}" in row.one(".tx-next").text


def test_waiting_and_held_runs_say_for_what_and_are_not_late(world, site):
    world.schedules.set_limit("vendor", at_once=1)
    for name in "abc":
        world.schedules.once(name, world.job, after=0, limit="vendor")
    world.schedules.once("later", world.job, after=3600, limit="vendor")
    world.schedules.tenant("acme").once("held", world.job, after=1)
    world.schedules.tenant("acme").by("dana").hold("unpaid")
    world.fire()
    world.advance(30)

    reply = site.get("/schedules")
    assert reply.rows["held"].one(".tx-state").text == "held"
    assert reply.rows["held"].one(".tx-remark").text == "Held by dana: unpaid"
    assert "Tenant 'acme' is held by dana" in reply.page.one(".tx-hold").text
    limits = reply.page.one("#tx-limits")
    assert "1 of 1 in use 2 runs waiting" in limits.text
    rows = site.get(limits.one("a").attributes["href"]).rows
    assert {name: row.one(".tx-state").text for name, row in rows.items()} == {"b": "waiting", "c": "waiting"}
    assert rows["b"].one(".tx-remark").text == "A run has been waiting for the limit “vendor” for 30 s"
    page = site.get("/schedules/show", id="b").page
    assert "waiting for vendor" in page.one("#tx-history").text and "vendor" in page.one("#tx-why").text


def test_the_sample_of_an_empty_store_can_be_pasted(world, site, capsys):
    code, command = ("".join(each.children) for each in site.get("/schedules").page.one("#tx-nothing").find("code")[1:])
    exec(code, {"app": world.app, "__name__": "shop"})
    world.run(10)
    assert (capsys.readouterr().out, world.app.conf.beat_scheduler) == ("Hello\n", "txsched")
    assert command == "celery -A app worker --beat"
