"""What the pages show and do. Run by test_routes.py, in a process of its own."""

# ruff: noqa: F811

import logging
import sys
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery import Celery, chain, signals
from celery.fixups.django import DjangoFixup
from django.test import override_settings

from celery_txsched.testing.server import free_port
from tests.contrib.admin.site import EVERYTHING, PREFIX, park, staff  # noqa: F401

# isort: split
from celery_txsched.contrib.django import models
from celery_txsched.service import search

ODD = "../<b>odd</b> & co?#%2F"


@pytest.fixture
def user(staff):
    return staff(*EVERYTHING)


def fail():
    raise ValueError("<i>declined</i>")


def test_an_empty_store_has_a_sample_that_runs(world, user):
    page = user.get("schedule/")
    assert "celery -A world beat -S txsched" in page.text and "No beat is running" in page.text
    exec(page.find(r'id="tx-sample"[^>]*>(.*?)</pre>')[0], {"__name__": "reports"})
    world.fire()
    assert user.get("schedule/", declared=1).ids == ["reports.weekly_report"]


def test_filters_combine(world, user):
    world.new_beat({"from-code": {"task": "job", "schedule": 3600}})
    for tenant, name in [(None, "plain"), ("acme", "broken"), ("acme", "resting")]:
        world.schedules.tenant(tenant).recurring(name, world.job, every=60 if name == "broken" else 3600)
    world.schedules.tenant("acme").pause("resting")
    world.during = fail
    world.run(60)
    for query, ids in [
        ({"state": "paused"}, ["resting"]),
        ({"failing": 1}, ["broken"]),
        ({"declared": 1}, ["from-code"]),
        ({"no_tenant": 1}, ["from-code", "plain"]),
        ({"tenant": "acme", "state": "active"}, ["broken"]),
        ({"q": " ROKE "}, ["broken"]),
        ({"q": "roke", "state": "paused"}, []),
    ]:
        assert user.get("schedule/", **query).ids == ids
    assert user.get("schedule/").find(r'id="tx-card-failing"[^>]*href="([^"]*)"')[0].endswith("failing=1#tx-list")
    assert [user.get("schedule/", **{name: "x"}).status for name in ("state", "after")] == [400, 400]


def test_paging_and_a_search_in_steps(world, user, monkeypatch):
    with world.schedules.batch() as batch:
        for number in range(60):
            batch.once(f"order:{number:03}:mail", world.job, after=60)
    first = user.get("schedule/")
    second = user.get(first.link("Next page"))
    assert (len(first.ids), len({*first.ids, *second.ids})) == (50, 60) and "Next page" not in second.text
    monkeypatch.setattr(search, "MOST_SCANNED", 40)
    step = user.get("schedule/", q=":055:")
    assert "Looked through 40 of 60" in step.text and "matches" not in step.text
    assert user.get(step.link("Keep looking")).ids == ["order:055:mail"]


def test_a_schedules_page_has_its_story_as_text(world, user):
    world.schedules.tenant(ODD).recurring(ODD, world.job.s("<u>"), every=60)
    world.during = fail
    world.run(60)
    listed = user.get("schedule/")
    page = user.get(listed.find(r'href="([^"]*/show/[^"]*)"')[0])
    assert not [tag for tag in ("<b>odd", "<i>", "<u>") for each in (listed, page) if tag in each.markup]
    assert world.schedules.tenant(ODD).why(ODD).text in page.text and "<i>declined</i>" in page.text
    retry = page.link("Retry this run")
    after = user.post(retry, key=user.get(retry).value("key"))
    assert after.tones == ["success"] and "by user1" in after.text
    asked = user.get("schedule/show/", id=ODD, tenant=ODD, at="2027-01-04 12:00:30")
    assert world.schedules.tenant(ODD).why(ODD, "2027-01-04T12:00:30Z").text in asked.text
    assert "is not a time" in user.get("schedule/show/", id=ODD, tenant=ODD, at="noon").text


def test_next_run_is_when_it_will_fire(world, user):
    world.schedules.recurring("a", world.job, every=3600, jitter=3000)
    world.advance(3605)
    pages = [user.get("schedule/"), user.get("schedule/show/", id="a")]
    world.run(3000)
    (ran,) = world.ran
    assert all(f"{ran.at:%H:%M:%S}" in each.text for each in pages) and " ago" not in pages[0].text


def test_hidden_arguments_show_nowhere(world, user):
    hidden = world.job.s("s3cret", key="s3cret").set(argsrepr="(***)", kwargsrepr="{***}")
    for name, what in {
        "plain": hidden,
        "chain": chain(hidden, world.job.s()),
        "link": world.job.s().set(link=hidden),
    }.items():
        world.schedules.recurring(name, what, every=60)
        pages = [user.get(f"schedule/{route}/", id=name) for route in ("show", "edit", "do/trigger_with")]
        assert "***" in pages[0].text and not [each for each in pages if "s3cret" in each.markup or each.status != 200]


def test_errors_stand_beside_their_field_and_what_was_typed_stays(world, user):
    typed = {"id": ODD, "task": "job", "args": "[1,", "timing": "cron", "cron": "0 9 * * *", "grace": "soon"}
    page = user.post("schedule/add/", **typed)
    assert page.find(r'name="(\w+)"[^>]*aria-invalid') == ["args", "grace"]
    assert [page.value(name) for name in ("id", "args", "grace")] == [ODD, "[1,", "soon"]
    previewed = user.post("schedule/add/", **typed | {"grace": "", "time_zone": "Asia/Tokyo", "_preview": "page"})
    assert previewed.text.count("09:00:00 JST") == 5 and list(world.schedules.find()) == []


def test_loading_the_tasks_does_not_set_django_up_again(world, user, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    fixup, imported = DjangoFixup(world.app).install(), []
    signals.import_modules.connect(lambda **_: imported.append(True), sender=world.app, weak=False)
    monkeypatch.setattr(logging.getLogger("django"), "handlers", [handler := logging.NullHandler()])
    try:
        assert user.get("schedule/add/").link("Go back").startswith(PREFIX)
        assert imported and logging.getLogger("django").handlers == [handler]
        fixup.on_import_modules()  # For anybody else, Celery does as it did.
        assert handler not in logging.getLogger("django").handlers
    finally:
        signals.import_modules.disconnect(fixup.on_import_modules, sender=world.app)
        signals.import_modules.disconnect(fixup.on_import_modules)


def test_an_error_that_may_quote_hidden_arguments_shows_only_its_type(world, user):
    world.during = lambda: int(world.ran[-1].args[0])
    for name, options in {"hidden": {"argsrepr": "(***)"}, "open": {}}.items():
        what = world.job.s(f"{name}-card").set(**options)
        world.schedules.recurring(name, what, every=60, continue_on_error=False)
    world.run(60)
    for route, query in [("schedule/", {}), ("schedule/show/", {"id": "hidden"})]:
        page = user.get(route, **query)
        assert "hidden-card" not in page.markup and "ValueError: …" in page.text
    assert "open-card" in user.get("schedule/").text
    assert "hidden-card" in world.schedules.history("hidden")[0].error


def test_an_override_says_so_and_is_reverted(world, user):
    world.new_beat({"a": {"task": "job", "schedule": 60}})
    form = user.get("schedule/edit/", id="a")
    assert "Saving makes an override" in form.text and "Revert to" not in form.text
    page = user.post("schedule/edit/?id=a", seen=form.value("seen"), every="1h")
    assert "Overrides the code: every" in page.text and world.schedules.get("a").overrides == ("every",)
    assert user.post(user.get("schedule/edit/", id="a").link("Revert to the code")).tones == ["success"]
    assert world.schedules.get("a").cadence.interval == timedelta(minutes=1)


def test_bulk_actions_ask_first_and_leave_what_has_changed(world, user):
    for name in "abc":
        world.schedules.recurring(name, world.job, every=60)
    ticked = user.get("schedule/").find(r'name="chosen" value="([^"]*)"')
    assert "Pause 3 schedules" in user.post("schedule/bulk/", action="pause", chosen=ticked).text
    wrong = user.post("schedule/bulk/", action="pause", chosen=ticked, confirmed=1, until="soon")
    assert "is not a time" in wrong.text and list(world.schedules.find(state="paused")) == []
    world.schedules.pause("b", "mine")
    page = user.post("schedule/bulk/?state=paused", action="cancel", chosen=ticked, confirmed=1)
    assert (page.tones, page.ids) == (["success", "warning"], ["b"]) and "done for 2 of 3" in page.text
    for bad in ("x", "[1, 2, 3]", "7"):
        assert user.post("schedule/bulk/", action="resume", chosen=bad).status == 400


def test_a_refusal_is_not_green_and_a_failed_one_shot_is_dismissed(world, user):
    world.schedules.once("a", world.job, after=0)
    world.during = fail
    world.work()
    dismiss = user.get("schedule/show/", id="a").find(r'formaction="([^"]*dismiss[^"]*)"')[0]
    assert user.post(dismiss).tones == ["success"] and user.get("schedule/", failing=1).ids == []
    assert [user.post("schedule/do/trigger/?id=a").tones for _ in range(2)] == [["success"], ["warning"]]


def test_a_hold_stands_above_the_list_until_it_is_released(world, user):
    page = user.post(user.get("schedule/", tenant="acme").link("Hold"), note="the migration")
    assert "Tenant 'acme' is held by user1" in user.get("schedule/health/").text
    user.post(page.link("Release"))
    assert world.schedules.tenant("acme").holds() == []


def test_calendars(world, user):
    def post(address, **values):
        return user.post(address, seen=user.get(address).value("seen"), **values)

    assert "is not a day" in post("calendar/add/", name="off", dates="Christmas").text
    assert post("calendar/add/", name="off", weekdays="sat sun", dates="2027-08-02 to 2027-08-13").ids == ["off"]
    assert "already" in post("calendar/add/", name="off").text
    assert "2027-08-02 to 2027-08-13" in user.get("calendar/show/", name="off").text
    stale = user.get("calendar/edit/", name="off").value("seen")
    post("calendar/edit/?name=off", dates="2027-12-24")
    assert user.post("calendar/edit/?name=off", seen=stale, dates="2027-12-31").status == 409
    assert world.schedules.get_calendar("off").dates == ((date(2027, 12, 24),) * 2,)
    world.schedules.recurring("a", world.job, cron="@daily", skip="off")
    assert "is in use" in user.post("calendar/delete/?name=off").text
    world.schedules.delete("a")
    assert user.post("calendar/delete/?name=off").ids == []


def test_limits_show_their_waiting_runs(world, user):
    seen = user.get("limit/add/").value("seen")
    assert user.post("limit/add/", seen=seen, name="vendor", rate="fast").find(r'name="(\w+)"[^>]*aria-invalid') == [
        "rate"
    ]
    user.post("limit/add/", seen=seen, name="vendor", at_once="0")
    assert "already" in user.post("limit/add/", seen=seen, name="vendor").text
    world.schedules.once("a", world.job, after=0, limit="vendor")
    world.work()
    assert user.get(user.get("limit/").link("1 waiting")).ids == ["a"]
    user.post("limit/edit/?name=vendor", seen=user.get("limit/edit/", name="vendor").value("seen"), at_once="1")
    world.work()
    assert len(world.ran) == 1
    user.post("limit/delete/?name=vendor")
    assert world.schedules.limits() == []


def test_parked_rows_are_retried_or_discarded(world, user):
    first, _ = park(world, None), park(world, "acme")
    page = user.get("outbox/")
    assert "2 parked" in page.text and "There is no schedule 'missing'" in page.text
    page = user.post(page.link("Retry"))
    user.post(discard := page.link("Discard"))
    assert list(models.OutboxRow.objects.values_list("id", "reason")) == [(first, None)]
    assert user.post(discard).status == 404


def test_redis_being_down_gives_a_clear_page_and_the_rest_carries_on(user):
    app = Celery(broker=f"redis://:hunter2@127.0.0.1:{free_port()}/0", set_as_current=False)
    with override_settings(TXSCHED_ADMIN_APP=app):
        page = user.post("schedule/do/resume/?id=a")
        assert page.status == 503 and "Redis is not answering" in page.text and "hunter2" not in page.markup
        assert user.get(f"{PREFIX}/ops/").status == user.get("outbox/").status == 200


def test_a_schedule_without_a_zone_is_told_in_the_apps_throughout(world, user, monkeypatch):
    monkeypatch.setattr(world.app, "timezone", ZoneInfo("Asia/Tokyo"))
    world.schedules.recurring("sync", world.job, every=3600)
    for route in ("schedule/show/", "schedule/do/skip/"):
        text = user.get(route, id="sync").text
        assert "JST" in text and "UTC" not in text


def test_the_edit_page_names_the_tenant(world, user):
    world.schedules.tenant("acme").recurring("sync", world.job, every=3600)
    assert "Change 'sync' of tenant 'acme'" in user.get("schedule/edit/", id="sync", tenant="acme").text


def test_the_list_calls_a_canvas_what_it_is(world, user):
    world.schedules.once("both", chain(world.job.si(), world.job.si()), after=60)
    assert "both a chain, group or chord" in user.get("schedule/").text
