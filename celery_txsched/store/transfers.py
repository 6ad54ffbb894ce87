"""What export and import need besides records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from celery_txsched.store.keys import Partition
from celery_txsched.store.store import Store


def _imported_key(store: Store, source: str) -> bytes:
    return store.namespace.prefix + b"imported:" + source.encode()


def were_imported(store: Store, source: str, ids: Sequence[str]) -> list[bool]:
    """This outlives the records, so that a one-shot that has run and been purged is not imported again."""
    key = _imported_key(store, source)
    return list(map(bool, store.link.send(key, (b"SMISMEMBER", key, *ids))[0]))


def note_imported(store: Store, source: str, ids: Sequence[str]) -> None:
    key = _imported_key(store, source)
    if ids:
        store.link.send(key, (b"SADD", key, *ids))


def set_aside(store: Store, partition: Partition) -> Iterator[tuple[bytes, str]]:
    """The address of each record that could not be read, and the reason."""
    cursor = b"0"
    while True:
        ((cursor, flat),) = store.link.send(partition.prefix, (b"HSCAN", partition.aside, cursor, b"COUNT", 200))
        yield from zip(flat[::2], (reason.decode(errors="replace") for reason in flat[1::2]), strict=True)
        if cursor == b"0":
            return
