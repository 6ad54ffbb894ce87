"""What the manual says of a failover while replication is cut or lagging."""

import pytest

from tests.chaos.failover import measure

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.mark.parametrize("durability", ["memory", "fsynced"])
def test_what_the_replica_never_got_is_undone(durability):
    counts = measure(durability, "cut")
    assert counts.pop("never ran")[0] == 0
    assert all(0 < undone == acknowledged for undone, acknowledged in counts.values()), counts


@pytest.mark.parametrize("trouble", ["delayed", "cut"])
def test_nothing_replicated_is_undone(trouble):
    counts = measure("replicated", trouble)
    assert [undone for undone, _ in counts.values()] == [0, 0, 0, 0]
    assert bool(counts["once"][1]) == (trouble == "delayed")
