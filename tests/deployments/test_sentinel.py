import pytest

from tests.support.deployments import PlainRedis, Sentinels

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def test_one_sentinel_deployment_as_broker_and_store(start, open_site):
    sentinels = start(Sentinels())
    site = open_site(**sentinels.conf)
    site.check_it_works()
    sentinels.kill_primary()
    site.check_it_works()


@pytest.mark.parametrize("fail", [Sentinels.kill_primary, Sentinels.failover])
def test_a_failover_under_load_takes_back_nothing_replicated(start, open_site, fail):
    sentinels = start(Sentinels())
    site = open_site(
        **start(PlainRedis()).conf,
        txsched_url=sentinels.url,
        txsched_redis_options=sentinels.conf["broker_transport_options"],
        txsched_durability="replicated",
    )
    with site.under_load():
        fail(sentinels)
        sentinels.rejoin()
    site.check_it_works()
