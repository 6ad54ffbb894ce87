"""Count what a failover takes back under each `txsched_durability`: `python -m tests.chaos.failover`.

The real client, firing pass and guard run in this process, against a primary and a replica of Valkey.
"""

import logging
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from celery_txsched import StoreUnavailable
from tests.support.deployments import PlainRedis, Valkey
from tests.support.proxy import Proxy
from tests.support.redis_alone import settle
from tests.support.world import World

DURABILITIES = ("memory", "fsynced", "replicated")
TROUBLES = {
    "healthy": lambda replication: None,
    "delayed": lambda replication: setattr(replication, "delay", 0.1),
    "cut": Proxy.silence,
}
_SECONDS, _PER_SECOND = 2, 100
_STOCK = _SECONDS * _PER_SECOND
_DAY = 86_400


def measure(durability, trouble):
    """For "once", "cancel" and "start": how many were acknowledged before the kill, and how many of those undone."""
    with ExitStack() as stack:
        fsync = "always" if durability == "fsynced" else "everysec"
        options = ("--appendonly", "yes", "--appendfsync", fsync, "--repl-diskless-sync-delay", "0")
        primary, replica = (stack.enter_context(Valkey(*options)) for _ in range(2))
        replication, front = (stack.enter_context(Proxy(primary.port)) for _ in range(2))
        replica.call("REPLICAOF", "127.0.0.1", replication.port)
        _await_replica(primary)
        broker = stack.enter_context(PlainRedis())
        world = stack.enter_context(closing(World(broker.url, txsched_url=front.url, txsched_durability=durability)))
        world.redis = replica.client()  # Where it looks for the next due time.
        messages = _stock_up(world)
        _await_replica(primary)

        TROUBLES[trouble](replication)
        placed, cancelled, stop = [], [], threading.Event()
        steps = (
            lambda n: placed.append(world.schedules.once(f"new:{n}", world.job.s("new"), after=_DAY).schedule.id),
            lambda n: world.schedules.cancel(f"later:{n}") and cancelled.append(f"later:{n}"),
            lambda n: world.deliver(messages.pop()),
        )
        with ThreadPoolExecutor(len(steps)) as threads:
            running = [threads.submit(_repeat, step, stop) for step in steps]
            time.sleep(_SECONDS)
            acknowledged = list(placed), list(cancelled), [ran.args for ran in list(world.ran)]
            replication.silence()  # What is still on its way dies with the host.
            primary.kill()
            stop.set()
            _promote(replica, primary)
            front.target_port = replica.port
            for each in running:
                each.result()

        for message in messages:
            world.deliver(message)
        world.run(_DAY / 2)
        return _undone(world, *acknowledged)


def _stock_up(world):
    """One-shots to cancel, and the messages of others that are due."""
    world.announce_worker()
    with world.schedules.batch() as batch:
        for n in range(_STOCK):
            batch.once(f"later:{n}", world.job.s("later"), after=_DAY)
            batch.once(f"due:{n}", world.job.s(n), after=0)
    world.fire()
    return world.take()


def _repeat(step, stop):
    for n in range(_STOCK):
        if stop.wait(1 / _PER_SECOND):
            return
        with suppress(StoreUnavailable):
            step(n)


def _await_replica(primary):
    with primary.client(single_connection_client=True) as client:
        settle(lambda: client.incr("sync") and client.wait(1, 200), "replication")


def _promote(replica, former_primary):
    """The former primary comes back as a replica, which `replicated` needs, and so forgets its own last writes."""
    replica.call("REPLICAOF", "NO", "ONE")
    former_primary.start()
    former_primary.call("REPLICAOF", "127.0.0.1", replica.port)
    _await_replica(replica)


def _undone(world, placed, cancelled, started):
    starts = Counter(ran.args for ran in world.ran)
    return {
        "once": (sum(world.schedules.get(each) is None for each in placed), len(placed)),
        "cancel": (sum(world.schedules.get(each).state != "cancelled" for each in cancelled), len(cancelled)),
        "start": (sum(starts[each] > 1 for each in started), len(started)),
        "never ran": (sum(not starts[n,] for n in range(_STOCK)), _STOCK),
    }


def main():
    logging.disable(logging.ERROR)
    print("| `txsched_durability` | Replication | `once` lost | `cancel` undone | Starts repeated | Due, never ran |")
    print("|---|---|---|---|---|---|")
    for durability in DURABILITIES:
        for trouble in TROUBLES:
            cells = " | ".join(f"{undone} of {total}" for undone, total in measure(durability, trouble).values())
            print(f'| `"{durability}"` | {trouble} | {cells} |', flush=True)


if __name__ == "__main__":
    main()
