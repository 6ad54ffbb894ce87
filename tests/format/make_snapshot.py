"""Writes the stored snapshot of a release, as it is published: ``python -m tests.format.make_snapshot 2.1``.

First add scenes for whatever the release stores that is new. Each release has a directory of its own, which is never
written again.
"""

import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from tempfile import TemporaryDirectory

from celery_txsched.client.context import acting_user
from celery_txsched.testing.server import RedisServer
from tests.format import scenes_1_0, scenes_2_0, scenes_outbox, snapshot
from tests.outbox.shops import AlchemyShop
from tests.support.world import World

NAMESPACE = "snapshot"


def play(world, shop):
    """The clock stands still from the end of `open_runs` on."""
    acting_user.set("someone")
    world.announce_worker()
    world.new_beat({**scenes_2_0.ENTRIES, "retired": {"task": "job", "schedule": timedelta(days=1)}}).close()
    scenes_2_0.troubles(world)
    scenes_1_0.closed_runs(world)
    scenes_1_0.waiting_schedules(world)
    scenes_1_0.open_runs(world).die()
    world.during = world.beat.refusal = None
    scenes_2_0.cadences(world)
    scenes_2_0.calendars(world)
    scenes_2_0.verbs(world)
    scenes_2_0.context(world)
    scenes_2_0.limits(world)
    scenes_outbox.rows_under_way(shop)
    scenes_2_0.endings(world)
    scenes_2_0.holds(world)


def write(release, redis_url, database):
    url, directory = f"sqlite:///{database}", snapshot.directory_of(release)
    directory.mkdir()
    settings = {**scenes_2_0.SETTINGS, "txsched_namespace": NAMESPACE, "txsched_outboxes": [url]}
    with (
        closing(World(redis_url, txsched_url=redis_url, **settings)) as world,
        closing(AlchemyShop(world, url)) as shop,
    ):
        world.leaks_on_purpose = True
        play(world, shop)
        snapshot.save(world, ("celery", "retries", scenes_2_0.QUEUE), directory)
        heading = f"# Rows of an outbox as release {release} makes them: the lane, and the payload in hex."
        rows = [f"{heading} Never change them.", *scenes_outbox.rows_of_every_command(world), ""]
        (directory / "outbox_rows.txt").write_text("\n".join(rows))
        with closing(sqlite3.connect(database)) as connection:
            (directory / "outbox.sql").write_text("\n".join([*connection.iterdump(), ""]))


if __name__ == "__main__":
    with RedisServer() as server, TemporaryDirectory() as temporary:
        write(sys.argv[1], server.url, f"{temporary}/shop.db")
