import pytest

from celery_txsched.store.keys import Partition
from tests.support.deployments import Cluster

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
TENANTS = [None, *(f"tenant{n}" for n in range(40))]


def test_many_tenants_while_slots_move(start, open_site):
    cluster = start(Cluster())
    site = open_site(**cluster.conf)
    with site.under_load(TENANTS) as placed:
        # Partition 0 also holds what concerns the whole namespace.
        for number in (0, 5, 0):
            key = Partition("txsched", number, "").epoch_key
            refusals = _refusals(cluster)
            with cluster.moving_slot(key, keys_first=3) as target:
                site.wait_until(lambda before=refusals: _refusals(cluster) > before, "a call to meet the moving slot")
            assert target.call("EXISTS", key)
    assert all(node.call("KEYS", "txsched:*:s:*") for node in cluster.nodes)
    found = {(each.tenant, each.id) for each in site.schedules.find(prefix="load:", all_tenants=True)}
    assert found == set(placed)
    site.check_it_works()


def _refusals(cluster):
    errors = [node.info("errorstats") for node in cluster.nodes]
    return sum(each.get(f"errorstat_{name}", {"count": 0})["count"] for each in errors for name in ("ASK", "TRYAGAIN"))
