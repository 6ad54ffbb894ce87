"""What a partition remembers of its clock, so that any beat can tell that it jumped, and mend what that left."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta

from celery_txsched.cadences.times import MILLISECOND, from_ms, to_ms
from celery_txsched.protocol.clock_jumps import Jump
from celery_txsched.protocol.due_times import look_at
from celery_txsched.store.codec import Snapshot
from celery_txsched.store.keys import STATE_LABELS, Partition
from celery_txsched.store.queries import label_range
from celery_txsched.store.redis.scripts import Argument
from celery_txsched.store.store import Store

# A smaller step is no jump. The scripts' prelude has the same figure.
TOLERANCE = timedelta(seconds=5)
_PAGE_SIZE = 200
_LONGEST_FROM_READ_TO_WRITE = timedelta(seconds=15)


def jump_undone(store: Store, partition: Partition, now: datetime, latest: datetime) -> Jump | None:
    """The leap that the clock has come back from. None if it is behind, in time that has really been used."""
    (gaps,) = store.link.send(partition.prefix, (b"LRANGE", partition.gaps, 0, -1))
    for gap in gaps:
        began, ended = (from_ms(int(part)) for part in gap.split())
        # A clock that falls behind may land in an old outage, but then far more time has passed since that ended.
        if began - TOLERANCE <= now and latest - ended < ended - now:
            # Whoever wrote first had read the false time a little before a script noted it.
            return Jump(began, ended - min(_LONGEST_FROM_READ_TO_WRITE, (ended - now) / 100), latest)
    return None


def report(store: Store, partition: Partition, now: datetime, step: timedelta) -> None:
    fields = (b"jumped_at", to_ms(now), b"jumped_by", step // MILLISECOND)
    store.link.insist(partition.prefix, (b"HSET", partition.clock, *fields))


def address_pages(store: Store, partition: Partition) -> Iterator[list[bytes]]:
    """Every schedule, the active first."""
    for label in STATE_LABELS.values():
        low, high = label_range(label)
        while True:
            command = (b"ZRANGEBYLEX", partition.labels, low, high, b"LIMIT", 0, _PAGE_SIZE)
            (entries,) = store.link.send(partition.prefix, command)
            if entries:
                yield [entry.removeprefix(label) for entry in entries]
            if len(entries) < _PAGE_SIZE:
                break
            low = b"(" + entries[-1]


def end_false_claims(store: Store, partition: Partition, snapshots: list[Snapshot], now: datetime) -> None:
    """A claim shows only in the due index. Lowering a score is always safe: at worst a beat looks for nothing."""
    scores: list[Argument] = []
    for snapshot in snapshots:
        due = now if snapshot.record is None else look_at(snapshot.record)
        if due is not None:
            scores += (to_ms(max(due, now)), snapshot.address)
    if scores:
        store.link.insist(partition.prefix, (b"ZADD", partition.due, b"XX", b"LT", *scores))


def forget_false_evidence(store: Store, partition: Partition, jump: Jump, now: datetime) -> None:
    """A delivery from the future would make every waiting message seem lost."""
    key = partition.delivered
    if queues := store.link.send(key, (b"ZRANGEBYSCORE", key, to_ms(jump.false_from), b"+inf"))[0]:
        store.link.insist(key, (b"ZREM", key, *queues))
    backdate_first_workers(store, now)


def backdate_first_workers(store: Store, now: datetime) -> None:
    """A message that seems older than its queue's first guarded worker would never be sent again."""
    served = store.namespace.prefix + b"served"
    (first_served,) = store.link.send(served, (b"HGETALL", served))
    for queue, since in zip(first_served[::2], first_served[1::2], strict=True):
        if since.isdigit() and int(since) > to_ms(now):
            store.link.insist(served, (b"HSET", served, queue, to_ms(now)))


def mark_mended(store: Store, partition: Partition, now: datetime) -> None:
    store.link.insist(partition.prefix, (b"HSET", partition.clock, b"latest", to_ms(now)), (b"DEL", partition.gaps))
