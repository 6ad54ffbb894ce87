import pytest

from tests.support.deployments import OldestRedis, PlainRedis, SecuredRedis, SocketRedis, TlsRedis, Valkey

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", [SecuredRedis, TlsRedis, SocketRedis, Valkey, OldestRedis])
def test_the_brokers_settings_are_all_that_it_takes(start, open_site, kind):
    site = open_site(**start(kind()).conf)
    site.check_it_works()
    assert "s3cret" not in site.beat.logs() + site.worker.logs()


def test_a_password_without_a_user(start, open_site):
    open_site(broker_url=start(SecuredRedis()).admin_url).check_it_works()


def test_a_broker_with_a_vhost_and_a_hash_tag(start, open_site):
    server = start(PlainRedis())
    conf = {"broker_vhost": "3", "broker_transport_options": {"global_keyprefix": "{queue}:"}}
    open_site(broker_url=server.url.removesuffix("/0"), **conf).check_it_works()
    assert list(server.info("keyspace")) == ["db3"]


def test_fsynced_durability_on_valkey(start, open_site):
    server = start(Valkey("--appendonly", "yes", "--appendfsync", "always"))
    open_site(**server.conf, txsched_durability="fsynced").check_it_works()
    assert server.info("commandstats")["cmdstat_waitaof"]["calls"]


@pytest.mark.timeout(300)
def test_a_redis_that_is_killed_and_comes_back_with_its_data(start, open_site):
    # It is the broker too. Without fsync a write still reaches the kernel before its reply, and outlives kill -9.
    server = start(PlainRedis("--appendonly", "yes", "--appendfsync", "no"))
    site = open_site(**server.conf)
    with site.under_load():
        server.kill()
        site.beat.wait_for_log("Beat keeps trying")
        server.start()
        site.supervise_worker_until_it_reconnects()
    site.check_it_works()
    assert site.beat.logs().count("Beat keeps trying") == 1
    assert "has lost" not in site.beat.logs()


@pytest.mark.timeout(300)
def test_a_redis_that_comes_back_empty(start, open_site):
    store, broker = start(PlainRedis()), start(PlainRedis())
    site = open_site(**broker.conf, txsched_url=store.url)
    site.check_it_works()
    assert "has no append-only file" in site.beat.logs()
    site.worker.terminate()
    site.schedules.once("before", site.job("before"), after=0)
    site.beat.wait_for_log("Sending due task 'before'")
    site.wait_until(lambda: any(b"'before'" in each for each in broker.call("LRANGE", "celery", 0, -1)), "its message")

    store.kill()
    store.start()
    site.beat.wait_for_log("Redis has lost this namespace's data")
    site.worker.start()
    site.worker.wait_for_log("of schedule 'before': it was not sent from the store")
    site.check_it_works()
    assert site.schedules.get("before") is None
    assert site.ledger.entries("job", name="before") == []
