"""The pytest plugin. Celery and Redis are imported only once a test asks for the fixture."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from celery_txsched.testing.simulation import Simulation


@pytest.fixture(scope="session")
def _txsched_redis_url() -> Iterator[str]:
    from celery_txsched.testing.server import RedisServer

    with RedisServer() as server:
        yield server.url


@pytest.fixture
def txsched(_txsched_redis_url: str) -> Iterator[Simulation]:
    """Celery's current app on a private Redis and a set clock: .schedules, .now, .advance(duration) and .runs."""
    from celery_txsched.testing.simulation import simulating

    with simulating(_txsched_redis_url) as simulation:
        yield simulation
