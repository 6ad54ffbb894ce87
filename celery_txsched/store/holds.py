"""Holds: nothing of a tenant, or of the whole namespace, starts. The scripts obey them; no record is touched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from msgspec import msgpack

from celery_txsched.cadences.times import to_ms
from celery_txsched.protocol.control import check_until
from celery_txsched.protocol.features import HOLDS
from celery_txsched.store import presence
from celery_txsched.store.codec import encode
from celery_txsched.store.keys import HOLD_ERRAND, Partition, address_of, tenant_part
from celery_txsched.store.redis import scripts
from celery_txsched.store.store import MOST_RECORDS, Store

_ALL_TENANTS = b"*"
_MOST_LOGGED = 200
# A hold that ended long ago. Its field stays until no record is shelved under it, so that its errand can be renewed.
_RELEASED = b"1 "


@dataclass(frozen=True)
class Hold:
    """Who holds what, and why. Of a hold that has ended, ``until`` is when it did."""

    tenant: str | None
    all_tenants: bool
    by: str
    note: str | None
    since: datetime
    until: datetime | None = None


@dataclass(frozen=True)
class _Released(Hold):
    """A line of the log of holds."""

    released_by: str | None = None


_decode = msgpack.Decoder(Hold).decode


def covers(hold: Hold, tenant: str | None) -> bool:
    return hold.all_tenants or hold.tenant == tenant


def _scope(store: Store, tenant: str | None, all_tenants: bool) -> tuple[bytes, Sequence[Partition]]:
    """Its field in `holds`, and the partitions that have it."""
    if all_tenants:
        return _ALL_TENANTS, store.namespace.partitions(create=True)
    return address_of(tenant, ""), [store.namespace.partition_of(tenant, create=True)]


def _log(store: Store) -> bytes:
    return store.namespace.prefix + b"holds:past"


def _standing(values: Sequence[bytes | None], now: datetime) -> list[Hold]:
    found = (_decode(value.partition(b" ")[2]) for value in values if value and value != _RELEASED)
    return [each for each in found if each.until is None or now < each.until]


def hold(
    store: Store, tenant: str | None, *, all_tenants: bool, by: str, note: str | None, until: datetime | None
) -> Hold:
    """Holding again replaces the note and the end."""
    now, (field, partitions) = store.now(), _scope(store, tenant, all_tenants)
    check_until(until, now)
    if refusal := presence.refusal_of(store, "hold", frozenset({HOLDS}), now, kind="A"):
        raise refusal
    made = Hold(None if all_tenants else tenant, all_tenants, by, note, now, until)
    value = b"%d %b" % (0 if until is None else to_ms(until), encode(made))
    former: list[bytes | None] = []
    for partition in partitions:
        timer = [] if until is None else store.errand_commands(partition, HOLD_ERRAND + field, until)
        commands = ((b"HGET", partition.holds, field), (b"HSET", partition.holds, field, value), *timer)
        former += store.insist_durably(partition, *commands)[:1]
    _note(store, [*(replace(each, until=now) for each in _standing(former, now)[:1]), made])
    return made


def release(store: Store, tenant: str | None, *, all_tenants: bool, by: str) -> bool:
    """``False`` if there was no such hold. A tenant's hold and the namespace's are released apart."""
    now, (field, partitions) = store.now(), _scope(store, tenant, all_tenants)
    former: list[bytes | None] = []
    for partition in partitions:
        former += store.link.send(partition.prefix, (b"HGET", partition.holds, field))
        if former[-1] is not None:
            errand = store.errand_commands(partition, HOLD_ERRAND + field, now)
            store.insist_durably(partition, (b"HSET", partition.holds, field, _RELEASED), *errand)
    ended = _standing(former, now)[:1]
    _note(store, [_Released(**asdict(replace(each, until=now)), released_by=by) for each in ended])
    return bool(ended)


def _note(store: Store, holds: list[Hold]) -> None:
    if holds:
        key = _log(store)
        store.link.insist(key, (b"LPUSH", key, *map(encode, holds)), (b"LTRIM", key, 0, _MOST_LOGGED - 1))


def in_force(store: Store, now: datetime) -> list[Hold]:
    """Oldest first."""
    values = [store.link.send(each.prefix, (b"HVALS", each.holds))[0] for each in store.namespace.partitions()]
    return sorted({each for found in values for each in _standing(found, now)}, key=lambda each: each.since)


def hold_on(store: Store, tenant: str | None, now: datetime) -> Hold | None:
    partition = store.namespace.partition_of(tenant)
    lookups = [(b"HGET", partition.holds, scope) for scope in (_ALL_TENANTS, address_of(tenant, ""))]
    return next(iter(_standing(store.link.send(partition.prefix, *lookups), now)), None)


def past(store: Store) -> list[Hold]:
    """The latest holds, newest first, with those that are still in force."""
    latest: dict[object, Hold] = {}
    for each in map(_decode, store.link.send(_log(store), (b"LRANGE", _log(store), 0, -1))[0]):
        latest.setdefault((each.tenant, each.all_tenants, each.since, each.by, each.note), each)
    return list(latest.values())


def errands_in(store: Store, partition: Partition) -> list[bytes]:
    return [HOLD_ERRAND + field for field in store.link.send(partition.prefix, (b"HGETALL", partition.holds))[0][::2]]


def is_shelved(store: Store, partition: Partition, address: bytes) -> bool:
    """Whether a hold has moved this record out of the due index."""
    for scope in (_ALL_TENANTS, tenant_part(address)):
        shelved = partition.shelved(scope)
        if all(store.link.send(shelved, (b"ZSCORE", shelved, address), (b"HGET", partition.holds, scope))):
            return True
    return False


def unshelve(store: Store, partition: Partition, errand: bytes) -> None:
    """The errand of a hold."""
    store.run_script(scripts.UNSHELVE, partition, (errand.removeprefix(HOLD_ERRAND), errand, MOST_RECORDS))


def forget(store: Store, tenant: str) -> None:
    """End a tenant's hold, whose records are gone, and take its holds out of the log."""
    (field, (partition,)), key = _scope(store, tenant, False), _log(store)
    store.link.send(partition.prefix, (b"HDEL", partition.holds, field))
    # Whatever was placed meanwhile goes back to the due index, and the rest is dropped.
    while store.link.send(partition.prefix, (b"ZRANGE", partition.shelved(field), 0, 0))[0]:
        unshelve(store, partition, HOLD_ERRAND + field)
    store.link.send(partition.prefix, (b"ZREM", partition.due, HOLD_ERRAND + field))
    own = [each for each in store.link.send(key, (b"LRANGE", key, 0, -1))[0] if _decode(each).tenant == tenant]
    if own:
        store.link.send(key, *[(b"LREM", key, 0, each) for each in own])
