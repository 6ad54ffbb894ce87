"""Paging, searching and the timeline: complete, and bounded whatever the store holds."""

from datetime import timedelta

import pytest

from celery_txsched.flower import timeline
from celery_txsched.flower.timeline import timeline_of
from celery_txsched.service import search as listing
from celery_txsched.service.search import Filter, Search, page_of
from celery_txsched.store.keys import STATE_LABELS, address_of
from tests.flower.test_pages import fail
from tests.support.later_records import rewrite_as_later

TENANTS = [None, "a", "a:b", "a/b", "ab", "é", *(f"t{n}" for n in range(6))]
IDS = ["a", "mail:1", "mail:2", "mail:é", "Mail:3", "re-mail", "z"]


def walk(store, wanted, size):
    found, after = [], ""
    while after is not None:
        page = page_of(store, wanted, after, size)
        assert len(page.records) <= size
        found += [(record.tenant, record.id) for record in page.records]
        after = page.next
    return found


@pytest.mark.parametrize("partitions", [1, 3])
def test_paging_finds_each_match_once(make_world, monkeypatch, partitions):
    world = make_world(txsched_partitions=partitions)
    everything = sorted(((tenant, name) for tenant in TENANTS for name in IDS), key=lambda each: address_of(*each))
    for tenant, name in everything:
        world.schedules.tenant(tenant).recurring(name, world.job, every=60, auto_start=name != "mail:2")
    world.advance(600)

    def check(search, matches):
        for state, in_state in {"": IDS, "paused": ["mail:2"]}.items():
            for tenant in ("", "a"):
                wanted = [(t, i) for t, i in everything if matches(i) and i in in_state and tenant in ("", t)]
                for size in (2, 50):
                    assert walk(world.store, Filter(state, tenant, search), size) == wanted

    check("", lambda name: True)
    check("MAIL", lambda name: "mail" in name.lower())
    assert walk(world.store, Filter("late", "a", "mail:"), 2) == [("a", "Mail:3"), ("a", "mail:1"), ("a", "mail:é")]
    monkeypatch.setattr(listing, "MOST_SCANNED", 10)
    check("ail:", lambda name: "ail:" in name)
    check("none", lambda name: False)

    search = Search(all_tenants=True, text=" AIL:2\n").only_of([None, "ab", "a"])
    wanted = [(tenant, "mail:2") for tenant in (None, "a", "ab")]
    steps = []
    assert [each.name for each in search.stored(world.store, steps.append)] == walk(world.store, search, 1) == wanted
    assert steps == [(10, 21), (20, 21)]
    assert walk(world.store, Search("t1").only_of(["a"]), 50) == []
    assert walk(world.store, Search(all_tenants=True, state="paused", failing=True), 50) == []


def test_the_middle_of_an_id_is_found_among_20_000_in_steps(world, site):
    world.schedules.once("order:9731:reminder", world.job, after=60)
    fillers = {STATE_LABELS["active"] + b":filler:%d" % number: 0 for number in range(19_999)}
    world.redis.zadd(world.store.namespace.partition_of(None).labels, fillers)
    world.leaks_on_purpose = True

    first = site.get("/schedules", search=" 9731:rem ").page
    assert first.one("#tx-progress").text == "Looked through 10,000 of 20,000 schedules…"
    assert "No schedule matches" not in first.text
    assert list(site.get(first.one("#tx-progress").attributes["data-next"]).rows) == ["order:9731:reminder"]
    step = site.get("/api/schedules", search="9731:rem").json
    assert (step["schedules"], step["progress"]) == ([], {"done": 10_000, "total": 20_000})
    last = site.get("/api/schedules", search="9731:rem", after=step["next"]).json
    assert ([each["id"] for each in last["schedules"]], last["next"]) == (["order:9731:reminder"], None)


def test_failing_lanes_come_first_and_the_rest_are_counted(world, site):
    with world.schedules.batch() as batch:
        for number in range(45):
            batch.recurring(f"fine:{number}", world.job, every=60)
    world.schedules.recurring("z", world.job, every=80_000, initial_delay=0)
    world.during = fail
    world.work()
    timeline = site.get("/schedules").page.one("#tx-timeline")
    assert (timeline.find("a")[0].text, len(timeline.find("a"))) == ("z failing", 40)
    assert timeline.one("#tx-left-out").text == "No lane for 6 more schedules"


def test_the_next_page_link_keeps_the_filter(world, site):
    with world.schedules.batch() as batch:
        for number in range(70):
            batch.once(f"mail:{number:02}", world.job, after=60)
        batch.once("other", world.job, after=60)
    first = site.get("/schedules", search="mail")
    second = site.get(first.page.one("#tx-list").one("footer").one("a").attributes["href"])
    assert [*first.rows, *second.rows] == [f"mail:{number:02}" for number in range(70)]
    assert second.page.one("#tx-list").one("footer").one("a").text == "First page"


@pytest.mark.parametrize("tenants", [1, 100_000])
def test_no_page_reads_more_as_the_store_grows(world, site, monkeypatch, tenants):
    world.schedules.tenant("t0").once("needle", world.job, after=60)
    partition, send, read = world.store.namespace.partition_of("t0"), world.store.link.send, []

    def counting(key, *commands):
        replies = send(key, *commands)
        read.extend(len(reply) if isinstance(reply, list) else 1 for reply in replies)
        return replies

    def grow(numbers):
        # Index entries alone, which is all that a page may touch of those that it does not show.
        addresses = [f"t{number % tenants}:filler:{number}".encode() for number in numbers]
        world.redis.zadd(partition.labels, {STATE_LABELS["active"] + address: 0 for address in addresses})
        world.redis.zadd(partition.due, dict.fromkeys(addresses, 1))

    def work(**query):
        read.clear()
        assert site.get("/schedules", **query).status == 200
        return sum(read)

    def all_work():
        return [work(), work(search="absent"), work(state="late", search="absent"), work(state="active", search="fil")]

    world.leaks_on_purpose = True
    monkeypatch.setattr(world.store.link, "send", counting)
    monkeypatch.setattr(listing, "MOST_SCANNED", 1000)
    grow(range(2000))
    small = all_work()
    grow(range(2000, 20_000))
    assert all_work() == small


def test_the_timeline_has_what_will_run_within_a_day(world):
    recurring, start = world.schedules.recurring, world.now
    recurring("tokyo", world.job, cron="0 9,21 * * *", time_zone="Asia/Tokyo")
    recurring("ending", world.job, every=3600, end_at=start + timedelta(hours=2))
    recurring("counted", world.job, cron="0 */2 * * *", max_runs=3)
    recurring("busy", world.job, cron="* * * * * *")
    recurring("paused", world.job, every=60, auto_start=False)
    recurring("yearly", world.job, cron="@yearly")
    world.schedules.once("once", world.job, after=timedelta(hours=5, minutes=10))

    day = timeline_of(world.store, start)
    *sparse, busy = day.lanes
    hours = {lane.id: [(time - start) / timedelta(hours=1) for time in lane.times] for lane in sparse}
    assert hours == {"ending": [1, 2], "counted": [2, 4, 6], "tokyo": [12, 24]}
    assert [(mark.left, mark.width) for mark in timeline.marks(day, busy)] == [(0, 100)]
    assert [(mark.left, mark.width) for mark in timeline.marks(day, sparse[-1])] == [(50, 0), (100, 0)]
    assert {bar: due for bar, due in enumerate(day.due) if due} == {0: 1, 2: 1, 4: 1, 10: 1, 24: 1}


def test_a_record_of_a_later_release_is_not_left_out_in_silence(world, site):
    world.announce_worker()
    world.schedules.recurring("later", world.job, every=60)
    world.fire()
    assert "All is well" in site.get("/schedules").page.one(".tx-verdict").text
    rewrite_as_later(world, "later", "cadence:lunar")
    world.leaks_on_purpose = True
    verdict = site.get("/schedules").page.one(".tx-verdict").text
    assert "Needs attention" in verdict and "1 schedule needs 'cadence:lunar'" in verdict and "Upgrade" in verdict
    assert site.get("/api/schedules/health").json["lacking"][0]["feature"] == "cadence:lunar"
    assert site.get("/api/schedules").json["unreadable"] == 1
