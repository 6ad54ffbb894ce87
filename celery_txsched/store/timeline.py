"""Reading the due index without claiming. A record's place in it is the next time that a beat must look."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from celery_txsched.rules.instants import to_ms
from celery_txsched.store.keys import Partition
from celery_txsched.store.store import Store


def due_between(store: Store, edges: Sequence[datetime]) -> list[int]:
    """How many records are due from each edge up to the next. Redis counts a range without walking it."""
    ranges = [(to_ms(low), b"(%d" % to_ms(high)) for low, high in pairwise(edges)]
    counts = [
        store.link.send(partition.prefix, *[(b"ZCOUNT", partition.due, *bounds) for bounds in ranges])
        for partition in store.namespace.partitions()
    ]
    return [sum(column) for column in zip(*counts, strict=True)]


def due_first(
    store: Store, partitions: Sequence[Partition], until: datetime, most: int
) -> list[tuple[bytes, Partition]]:
    """The addresses that are due by ``until``, earliest first."""
    found = []
    for partition in partitions:
        command = (b"ZRANGEBYSCORE", partition.due, b"-inf", to_ms(until), b"WITHSCORES", b"LIMIT", 0, most)
        (reply,) = store.link.send(partition.prefix, command)
        found += [(float(score), address, partition) for address, score in zip(reply[::2], reply[1::2], strict=True)]
    return [(address, partition) for _, address, partition in sorted(found, key=lambda each: each[:2])[:most]]
