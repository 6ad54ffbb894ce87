"""What the safeguards' tests leave out: partitions, backlogs, costs, and a Redis in trouble."""

import logging
from unittest.mock import patch

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from msgspec import msgpack

from celery_txsched import StoreUnavailable
from celery_txsched.client.context import acting_user
from celery_txsched.contrib import _sqlalchemy_outbox
from celery_txsched.service import commands
from celery_txsched.service.outbox import rows
from celery_txsched.service.outbox.tables import INSERT
from celery_txsched.store.gauges import set_aside
from celery_txsched.store.outbox import Receipts, takes_writes
from celery_txsched.store.redis.link import Link
from tests.format.future import stored
from tests.outbox.shops import around
from tests.support.deployments import Cluster
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.support.world import kill

EDIT = {"type": "edit", "tenant": None, "schedule_id": "a"}
TENANTS = [f"t{n}" for n in range(8)]


def insert(shop, payload):
    row = rows.NewRow(rows.store_number(shop.world.store), 0, rows.new_uid(), 0, payload)
    shop.database.change(INSERT, row._asdict())


def counting_round_trips():
    return patch.object(Link, "send", autospec=True, side_effect=Link.send)


def cancel_in_every_tenant(shop):
    _sqlalchemy_outbox.insert(shop.session, shop.world.app, commands.CancelChildren(None, "p", all_tenants=True))


def test_a_commit_makes_two_round_trips_and_an_idle_relay_one_query(shop):
    shop.poll()
    with counting_round_trips() as send, shop.transaction() as changes:
        for name in "abc":
            changes.once(name, shop.job, after=60)
    assert (send.call_count, shop.state("c")) == (2, "active")
    shop.poll()
    shop.relay.steps.statements.clear()
    shop.poll()
    assert len(shop.relay.steps.statements) == 1


def test_a_backlog_is_drained_in_pages_and_in_order(make_shop):
    shop = make_shop(txsched_partitions=2)
    with shop.dying() as changes:
        for n in range(600):
            changes.tenant(TENANTS[n % 8]).once(f"s{n}", shop.job, after=60)
        for n in range(0, 600, 2):
            changes.tenant(TENANTS[n % 8]).delete(f"s{n}")
    with counting_round_trips() as send:
        while shop.poll().pending:
            pass
    assert sorted(int(each.id[1:]) for each in shop.schedules.find(all_tenants=True)) == list(range(1, 600, 2))
    assert send.call_count < 60


def test_a_transaction_of_more_than_a_page_is_all_there_at_its_end(shop):
    with shop.transaction() as changes:
        for n in range(520):
            changes.cancel(f"s{n}")
        changes.once("last", shop.job, after=60)
    assert shop.state("last") == "active"


def test_with_no_beat_a_busy_id_does_not_pile_up_in_its_own_way(shop):
    for n in range(60):
        with shop.transaction() as changes:
            changes.once("a", shop.job.s(n), after=60)
        assert list(shop.schedules.get("a").args) == [n]
    assert shop.pending() < 50


def test_the_author_is_that_of_the_call(shop):
    token = acting_user.set("ann")
    with shop.dying() as changes:
        changes.once("a", shop.job, after=60)
    acting_user.reset(token)
    shop.poll()
    assert [change.by for change in shop.schedules.changes("a")] == ["ann"]


def test_a_once_that_meets_a_spent_id_is_parked(shop):
    shop.schedules.once("a", shop.job, after=1)
    shop.world.run(2)
    with shop.transaction() as changes:
        changes.once("a", shop.job, after=1)
    shop.poll()
    ((schedule_id, reason),) = shop.parked()
    assert schedule_id == "a" and "if_spent='replace'" in reason


def test_large_arguments_that_are_kept_take_the_new_placers_context(make_shop):
    shop = make_shop()
    place = lambda face: face.recurring("a", shop.job.s("x" * 5000), every=60)  # noqa: E731
    place(shop.schedules)
    with patch.object(commands.PlaceRecurring, "in_context", lambda _, body: body.replace(b"xxxxx", b"yyyyy")):
        with shop.transaction() as changes:
            place(changes)
        shop.poll()
    assert list(shop.schedules.get("a").args) == ["y" * 5000]


@pytest.mark.parametrize("closed", [0, 2])
def test_a_cancellation_in_every_partition_survives_a_death_between_them(make_shop, closed):
    shop = make_shop(txsched_partitions=4)
    for tenant in TENANTS:
        shop.schedules.tenant(tenant).once("a", shop.job, after=60, parents="p")
    real, calls = Receipts.add, iter(range(100))
    with shop.dying():
        cancel_in_every_tenant(shop)
    frozen = shop.relay.tables.first_page(100)
    with patch.object(Receipts, "add", lambda *args: kill() if next(calls) == closed else real(*args)):
        assert shop.poll() is None
    assert {shop.state("a", tenant) for tenant in TENANTS} == {"cancelled"}
    for tenant in TENANTS:
        shop.schedules.tenant(tenant).once("a", shop.job, after=60, parents="p")
    assert shop.poll().pending == 0
    assert not shop.relay.deliver(frozen)
    assert {shop.state("a", tenant) for tenant in TENANTS} == {"active"}


def test_a_frozen_cancellation_is_shut_out_of_every_partition(make_shop):
    def place():
        for tenant in TENANTS:
            shop.schedules.tenant(tenant).once("a", shop.job, after=60, parents="p")

    def meanwhile():
        shop.new_relay().deliver(shop.relay.tables.first_page(100))
        place()

    shop = make_shop(txsched_partitions=4)
    place()
    with shop.dying():
        cancel_in_every_tenant(shop)
    with around(Receipts, "update_marking", before=meanwhile):
        shop.poll()
    assert {shop.state("a", tenant) for tenant in TENANTS} == {"active"}


def test_a_deletion_dismisses_a_damaged_record(shop):
    shop.schedules.once("a", shop.job, after=60)
    shop.world.redis.set(stored(shop.world, "a").key, b"damaged")
    with shop.transaction() as changes:
        changes.delete("a")
    assert (shop.state("a"), list(set_aside(shop.world.store))) == (None, [])


def test_a_child_that_this_release_cannot_change_parks_the_row_and_spares_no_other(make_shop):
    shop = make_shop(txsched_partitions=2)
    for name in "ab":
        shop.schedules.recurring(name, shop.job, every=60, parents="p")
    future = stored(shop.world, "a").from_the_future()
    with shop.transaction():
        cancel_in_every_tenant(shop)
    shop.poll()
    assert shop.state("b") == "cancelled" and "cadence:lunar" in shop.parked()[0][1]
    future.understood(future.former_cadence)


def later(change):
    def payload(shop):
        with shop.dying() as changes:
            changes.recurring("a", shop.job, every=60, max_runs=3)
        ((found,),) = shop.database.query("DELETE FROM txsched_outbox RETURNING payload", {})
        envelope = msgpack.decode(bytes(found))
        change(envelope)
        return msgpack.encode(envelope)

    return payload


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (lambda _: b"", "can't be read"),
        (lambda _: b"\xc1 garbage", "can't be read"),
        (later(lambda row: row["command"]["policy"].update(region="north")), "$.command.policy.region"),
        (later(lambda row: row["command"]["call"].extend(["", 0, False, "more"])), "$.command.call."),
        (later(lambda row: row["command"].update(type="snooze")), "snooze"),
        (later(lambda row: row["command"].update(cadence=["lunar", "full"])), "cadence"),
        (later(lambda row: row.update(command=EDIT | {"fields": {"region": "north"}})), "`region`"),
        (later(lambda row: row.update(command=EDIT | {"fields": {"cadence": {"every": 9, "phase": 3}}})), "`phase`"),
        (later(lambda row: row.update(only_if="x")), "$.only_if"),
        (later(lambda row: row.update(reach="store")), "contradict"),
    ],
)
def test_a_row_that_is_not_understood_whole_is_parked_and_holds_up_no_other(shop, payload, words):
    insert(shop, payload(shop))
    with shop.dying() as changes:
        changes.once("b", shop.job, after=60)
    shop.poll()
    ((_, reason),) = shop.parked()
    assert words in reason and (shop.state("a"), shop.state("b")) == (None, "active")


def test_a_default_that_was_read_from_a_file_is_understood(shop):
    with shop.dying() as changes:
        changes.recurring("a", shop.job, every=60, overlap=b"skip".decode())
    assert shop.poll().parked == 0 and shop.state("a") == "active"


def test_a_reply_that_is_lost_repeats_nothing(make_shop, shared_redis):
    with Proxy(shared_redis.port) as proxy:
        shop = make_shop(txsched_url=proxy.url, txsched_namespace="lost-reply")
        shop.world.leaks_on_purpose = True
        shop.schedules.recurring("a", shop.job, every=60, overlap="allow")
        proxy.swallow_next_reply(b"ZADD")
        with shop.transaction() as changes:
            changes.trigger("a")
        shop.poll()
        assert proxy.swallowed.is_set() and (shop.runs("a"), shop.pending()) == (1, 0)


@pytest.fixture
def alone(make_shop, private_redis):
    """A shop whose store is a Redis of its own."""

    def make(**settings):
        shop = make_shop(txsched_url=private_redis.url, **settings)
        shop.world.leaks_on_purpose = True
        shop.redis = type(shop.world.redis).from_url(private_redis.url)
        shop.poll()
        return shop

    return make


def test_while_redis_is_away_only_the_first_commit_waits_for_it(alone, private_redis, caplog):
    shop = alone()
    private_redis.kill()
    with caplog.at_level(logging.WARNING, "celery_txsched"):
        for name in "abc":
            with shop.transaction() as changes:
                changes.once(name, shop.job, after=60)
    assert caplog.text.count("wait in the outbox") == 1
    with pytest.raises(StoreUnavailable):
        shop.poll()
    private_redis.start()

    def commits_are_delivered_again():
        with shop.transaction() as changes:
            changes.once("d", shop.job, after=60)
        return shop.state("d")

    wait_until(commits_are_delivered_again, "Redis to be noticed")
    shop.poll()
    assert [each.id for each in shop.schedules.find()] == list("abcd")


def test_a_wiped_redis_takes_new_rows_and_still_fences(alone):
    shop = alone()
    for name in "abc":
        with shop.transaction() as changes:
            changes.once(name, shop.job, after=60)
    shop.poll()
    shop.redis.flushall()
    with shop.transaction() as changes:
        changes.once("d", shop.job, after=60)
    assert shop.state("d") == "active"
    frozen = shop.relay.tables.first_page(100)
    shop.poll()
    shop.schedules.delete("d")
    assert not shop.relay.deliver(frozen)
    assert (shop.state("d"), shop.parked()) == (None, [])


def test_a_full_redis_parks_nothing_and_lets_receipts_go(alone):
    shop = alone()
    with shop.transaction() as changes:
        changes.once("before", shop.job, after=60)
    shop.redis.config_set("maxmemory", 1)
    with shop.transaction() as changes:
        changes.once("a", shop.job, after=60)
    with pytest.raises(StoreUnavailable, match="out of memory"):
        shop.poll()
    assert (shop.pending(), shop.parked()) == (1, [])
    shop.redis.config_set("maxmemory", 0)
    shop.poll()
    assert shop.state("a") == "active"


def test_a_full_redis_takes_cancellations(alone):
    shop = alone()
    shop.schedules.once("a", shop.job, after=60, parents="p")
    shop.schedules.once("b", shop.job, after=60)
    shop.redis.config_set("maxmemory", 1)
    with shop.dying() as changes:
        changes.cancel("unknown")
        changes.cancel_children("p")
        changes.cancel("b")
    assert shop.poll().pending == 0
    assert (shop.state("a"), shop.state("b")) == ("cancelled", "cancelled")


def test_a_partition_that_is_down_holds_up_no_row_before_its_own(make_shop):
    shop = make_shop(txsched_partitions=2)
    shop.poll()
    dead, real = shop.world.store.namespace.partitions()[0], Link.send
    tenant = next(name for name in TENANTS if shop.world.store.namespace.partition_of(name).number != dead.number)
    with shop.dying() as changes:
        changes.tenant(tenant).once("a", shop.job, after=60)

    def send(link, key, *commands):
        if key == dead.prefix:
            raise StoreUnavailable("down")
        return real(link, key, *commands)

    with patch.object(Link, "send", send):
        with pytest.raises(StoreUnavailable, match="down"):
            shop.poll()
        assert not takes_writes(shop.world.store)
    assert (shop.state("a", tenant), shop.pending()) == ("active", 0)


def test_a_tasks_time_limit_reaches_the_task_and_parks_nothing(shop):
    limit = patch.object(commands.PlaceOnce, "apply", side_effect=SoftTimeLimitExceeded)
    with limit, pytest.raises(SoftTimeLimitExceeded), shop.transaction() as changes:
        changes.once("a", shop.job, after=60)
    shop.poll()
    assert (shop.state("a"), shop.parked()) == ("active", [])


def test_a_row_stays_until_its_change_is_as_durable_as_was_asked(alone):
    shop = alone()
    with shop.transaction() as changes:
        changes.cancel("a")
    object.__setattr__(shop.world.store.settings, "durability", "replicated")  # It has no replica.
    with pytest.raises(StoreUnavailable, match="not replicated"):
        shop.poll()
    assert shop.pending() == 1 and not takes_writes(shop.world.store)


@pytest.mark.slow
def test_on_a_cluster(make_shop):
    with Cluster() as cluster:
        shop = make_shop(**cluster.conf)
        shop.world.leaks_on_purpose = True
        with shop.dying() as changes:
            for tenant in TENANTS:
                changes.tenant(tenant).once("a", shop.job, after=60, parents="p")
                changes.tenant(tenant).delete("b")
        with shop.transaction():
            cancel_in_every_tenant(shop)
        assert {shop.state("a", tenant) for tenant in TENANTS} == {"cancelled"}
        assert (shop.poll().pending, shop.parked()) == (0, [])
