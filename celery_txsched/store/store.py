"""The operations on a namespace's records, each one round trip, and one more for those with a calendar."""

from __future__ import annotations

import logging
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from celery_txsched.cadences.times import MILLISECOND, NO_TIME, from_ms, to_ms
from celery_txsched.errors import StoreUnavailable
from celery_txsched.protocol.attempts import Start
from celery_txsched.protocol.features import SUPPORTED
from celery_txsched.protocol.record import Call
from celery_txsched.protocol.skipping import skipping_of
from celery_txsched.store.calendars import Calendars
from celery_txsched.store.clock import Clock, Moment
from celery_txsched.store.codec import NewerFormat, Snapshot, UnreadableRecord, encode, unpack
from celery_txsched.store.keys import (
    DECLARED_LABEL,
    FAILING_LABEL,
    NOT_TEXT,
    STATE_LABELS,
    Partition,
    address_of,
    split_address,
)
from celery_txsched.store.location import StoreSettings, link_for
from celery_txsched.store.namespace import Namespace
from celery_txsched.store.redis import scripts
from celery_txsched.store.redis.link import StoreUnfit as StoreUnfit
from celery_txsched.store.redis.listener import Listener
from celery_txsched.store.redis.scripts import Argument, RedisCommand, Script
from celery_txsched.store.writes import Write

logger = logging.getLogger("celery_txsched")

# What one script may touch, so that none keeps Redis busy for long.
MOST_RECORDS = 500
MOST_BYTES = 512 * 1024
# How long beats and workers wait before they ask again whether a user's turn is over.
TURN_PAUSE = 0.005
_TURN_SECONDS = 1
# A record that was left counts for this long past the time when it should have been met again.
_LEFT_COUNTS_FOR = timedelta(minutes=1)
_LEFT_KEYS_SECONDS = 3600
# No UTF-8 text has this byte, so it sorts after every address.
_PAST_DECLARED = b"(" + DECLARED_LABEL + b"\xff"
_FEATURES_ARGUMENT = f" {' '.join(sorted(SUPPORTED))} ".encode()
# How start.lua's reply begins: the time, and what became of the start and of the finish.
_START_REPLY = struct.Struct(">dBB")
_UNDER_HOLD, _ASK_AGAIN = 1, 2
_NOT_STORED, _STORED_WITH_ERRORS = 0, 2
_WAITS: dict[str, RedisCommand] = {"replicated": (b"WAIT", 1, 1000), "fsynced": (b"WAITAOF", 1, 0, 1500)}


class Reading(Struct):
    """Records as they were at a moment, and the earliest score in the index if a script saw it."""

    partition: Partition
    snapshots: list[Snapshot]
    moment: Moment
    next_look_ms: int | None = None
    # Of a claim: the latest time that the partition's clock had shown before.
    latest: datetime | None = None
    # Of a claim: the errands that it took, and the addresses that it put aside for a hold.
    errands: Sequence[bytes] = ()
    shelved: Sequence[bytes] = ()
    # Of a start: it was not even asked for, because of a hold.
    meets_hold: bool = False
    # Of a start: the finish that went with it was stored.
    took_finish: bool = False


class WakeUps:
    """A subscription to the news that a write has brought a partition's first due time forward."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def wait(self, seconds: float) -> list[tuple[int, int] | None]:
        """Partition numbers with their new times in ms. None: the subscription is new, and may have missed some."""
        return [_wake_up(message) for message in self._listener.wait(seconds)]

    def close(self) -> None:
        self._listener.close()


def _wake_up(message: bytes) -> tuple[int, int] | None:
    try:
        number, due_ms = map(int, message.split())
    except ValueError:
        return None
    return number, due_ms


def _log_failure_beside(error: str) -> None:
    logger.error(
        "A record was stored, but a command beside it failed (%s). Run `celery txsched doctor --repair`.", error
    )


def score_of(reply: bytes) -> int | None:
    return int(min(max(float(reply), 0), 2**53)) if reply else None


class Store:
    """No I/O until used. Safe across threads and fork."""

    def __init__(self, settings: StoreSettings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.clock = clock or Clock()
        self.link = link_for(settings)
        self.namespace = Namespace(self.link, settings)
        self.calendars = Calendars(self)

    def close(self) -> None:
        self.link.close()

    def within(self, seconds: float) -> AbstractContextManager[None]:
        """Have each of this thread's calls give up sooner than usual."""
        return self.link.within(seconds)

    def server_warnings(self) -> list[str]:
        """What in the servers' configuration could lose schedules."""
        warnings = self.link.server_warnings([partition.prefix for partition in self.namespace.partitions()])
        try:
            self.link.insist(self.namespace.prefix, (b"GET", self.namespace.prefix + b"meta"))
        except StoreUnavailable as error:
            warnings += [str(error)] * isinstance(error, StoreUnfit)
        return warnings

    def spare_other_partitions(self) -> None:
        """For a caller that serves them all in one thread: see `Link.fail_fast`."""
        self.link.fail_fast = True

    def listen(self) -> WakeUps:
        return WakeUps(self.link.listen(Partition(self.settings.namespace, 0, "").wake_channel))

    def now(self) -> datetime:
        (reply,) = self.link.send(self.namespace.prefix, (b"TIME",))
        return self.clock.from_time(reply, round_up=False).now

    def read(self, partition: Partition, addresses: Sequence[bytes], *, round_up: bool = True) -> Reading:
        keys = map(partition.record, addresses)
        now, (epoch, *values) = self.link.send(partition.prefix, (b"TIME",), (b"MGET", partition.epoch_key, *keys))
        if partition.epoch and epoch != partition.epoch:
            raise self.namespace.replaced(partition)
        moment = self.clock.from_time(now, round_up=round_up)
        return Reading(partition, self.calendars.supplied(list(map(unpack, addresses, values)), moment.now), moment)

    def read_ids(self, partition: Partition, tenant: str | None, ids: Sequence[str]) -> Reading:
        return self.read(partition, [address_of(tenant, schedule_id) for schedule_id in ids])

    def next_due(self) -> datetime | None:
        """The earliest time at which a beat has work, in any partition."""
        return min((at for each in self.namespace.partitions() for _, at in self.first_due(each, 1)), default=None)

    def first_due(self, partition: Partition, most: int) -> list[tuple[bytes, datetime]]:
        """The head of the due index."""
        (head,) = self.link.send(partition.prefix, (b"ZRANGE", partition.due, 0, most - 1, b"WITHSCORES"))
        return [(entry, from_ms(score_of(score) or 0)) for entry, score in zip(head[::2], head[1::2], strict=True)]

    def count_declared(self, partition: Partition) -> int:
        bounds = b"[" + DECLARED_LABEL, _PAST_DECLARED
        return int(self.link.send(partition.prefix, (b"ZLEXCOUNT", partition.labels, *bounds))[0])

    def declared_ids(self, partition: Partition, page_size: int) -> Iterator[list[str]]:
        """In pages, each read when it is asked for. Declared schedules have no tenant."""
        low = b"[" + DECLARED_LABEL
        while True:
            command = (b"ZRANGEBYLEX", partition.labels, low, _PAST_DECLARED, b"LIMIT", 0, page_size)
            (entries,) = self.link.send(partition.prefix, command)
            yield [split_address(entry.removeprefix(DECLARED_LABEL))[1] for entry in entries]
            if len(entries) < page_size:
                return
            low = b"(" + entries[-1]

    def claim(
        self, partition: Partition, limit: int, *, settled_for: timedelta | None = None, until: datetime | None = None
    ) -> Reading:
        """Claim what is due; or, given ``settled_for``, what has been settled for that long.

        Nothing is claimed if Redis's clock is past ``until``.
        """
        index = b"due" if settled_for is None else b"settled"
        age, timeout = (settled_for or NO_TIME) // MILLISECOND, self.settings.claim_timeout // MILLISECOND
        arguments = (index, age, timeout, min(limit, MOST_RECORDS), MOST_BYTES, b"" if until is None else to_ms(until))
        now, head, addresses, values, latest, shelved = self.run_script(scripts.CLAIM, partition, arguments)
        snapshots = [unpack(*found, is_claimed=True) for found in zip(addresses, values, strict=True)]
        if errands := [each.address for each in snapshots if not each.stamp and each.address.startswith(NOT_TEXT)]:
            snapshots = [each for each in snapshots if each.address not in errands]
        moment = self.clock.from_script(now)
        try:
            snapshots = self.calendars.supplied(snapshots, moment.now)
        except StoreUnavailable:  # Calendars may be on another node. Their schedules come back when the claim ends.
            snapshots = [each for each in snapshots if skipping_of(each.record) is None]
        return Reading(partition, snapshots, moment, score_of(head), from_ms(latest), errands, shelved)

    def start(
        self, partition: Partition, tenant: str | None, schedule_id: str, start: Start, finish: Write | None = None
    ) -> Reading:
        """Ask to start a run. The record that comes back shows which delivery got it.

        ``finish`` is tried once in the same step. It is of another record, and one that `can_go_with_start`.
        """
        address = address_of(tenant, schedule_id)
        arguments = (address, encode(start), start.lease // MILLISECOND, _FEATURES_ARGUMENT)
        along, took_finish = () if finish is None else finish.as_part_of_start(partition), False
        while True:
            asked_at = time.monotonic()
            reply = self.run_script(scripts.START, partition, (*arguments, *along), durable=True)
            now, answer, verdict = _START_REPLY.unpack_from(reply)
            took_finish |= verdict != _NOT_STORED
            if verdict == _STORED_WITH_ERRORS:
                _log_failure_beside("at the end of a run")
            if answer != _ASK_AGAIN:
                break
            time.sleep(TURN_PAUSE)
        # The run's end is reckoned from this. Counted from the reply's arrival, a delay would end that much early.
        moment = Moment(from_ms(int(now)), asked_at)
        value = reply[_START_REPLY.size :]
        snapshots = self.calendars.supplied([unpack(address, value)], moment.now, may_be_stale=True)
        return Reading(partition, snapshots, moment, meets_hold=answer == _UNDER_HOLD, took_finish=took_finish)

    def write(
        self, partition: Partition, writes: Sequence[Write], *, durable: bool, fence: RedisCommand = ()
    ) -> tuple[bytes, int | None]:
        """Compare-and-set. Returns each write's verdict (``1``: stored), and the earliest score in the due index."""
        records: list[Argument] = []
        commands: list[Argument] = []
        for number, write in enumerate(writes, start=1):
            records += (write.before.address, write.before.stamp, write.value, write.score, write.flags)
            if write.commands:
                parts = scripts.in_a_row(write.commands)
                commands += (number, len(parts), *parts)
        if is_gated := bool(writes and writes[0].gate):
            commands += (*(part for write in writes for part in write.gate), len(writes))
        reply_key = scripts.borrow()
        head = (reply_key.number, partition.wake_channel, b"%d " % partition.number, len(writes))
        try:
            verdicts, earliest, error = self.run_script(
                scripts.GATED_WRITE if is_gated else scripts.FENCED_WRITE if fence else scripts.WRITE,
                partition,
                (*head, *records, *commands, *fence),
                partition.prefix + reply_key.name,
                durable=durable,
            )
        finally:
            scripts.give_back(reply_key)
        if error:
            _log_failure_beside(repr(error.decode(errors="replace")))
        return verdicts, score_of(earliest)

    def errand_commands(self, partition: Partition, errand: bytes, at: datetime) -> list[RedisCommand]:
        """These have a beat run the errand then, unless it is due sooner."""
        wake_up = (b"PUBLISH", partition.wake_channel, b"%d %d" % (partition.number, to_ms(at)))
        return [(b"ZADD", partition.due, b"LT", to_ms(at), errand), wake_up]

    def take_turn(self, partition: Partition, addresses: Sequence[bytes], now: datetime) -> None:
        """Have beats and workers leave these records alone until `end_turn`, or for a second."""
        fields = [part for address in addresses for part in (address, to_ms(now))]
        key = partition.turns
        self.link.insist(partition.prefix, (b"HSET", key, *fields), (b"EXPIRE", key, _TURN_SECONDS))

    def end_turn(self, partition: Partition, addresses: Sequence[bytes]) -> None:
        self.link.send(partition.prefix, (b"HDEL", partition.turns, *addresses))

    def put_back(
        self, partition: Partition, snapshots: Sequence[Snapshot], until: datetime, *, settled: bool = False
    ) -> None:
        """End a claim without touching the records."""
        entries = [part for snapshot in snapshots for part in (to_ms(until), snapshot.address)]
        self.link.insist(partition.prefix, (b"ZADD", partition.settled if settled else partition.due, b"XX", *entries))

    def note_left(self, partition: Partition, snapshots: Sequence[Snapshot], until: datetime) -> None:
        """Count records as left for want of a feature. Each is met again by ``until``, unless it is dealt with."""
        counts_until = to_ms(until + _LEFT_COUNTS_FOR)
        entries: defaultdict[str, list[Argument]] = defaultdict(list)
        for snapshot in snapshots:
            for feature in snapshot.problem.features if isinstance(snapshot.problem, NewerFormat) else ():
                entries[feature] += (counts_until, snapshot.address)
        commands: list[RedisCommand] = []
        for feature, addresses in entries.items():
            key = partition.left_for(feature)
            commands += [(b"ZADD", key, *addresses), (b"EXPIRE", key, _LEFT_KEYS_SECONDS)]
            commands.append((b"ZADD", partition.lacking, b"GT", counts_until, feature))
        self.link.insist(partition.prefix, *commands, (b"EXPIRE", partition.lacking, _LEFT_KEYS_SECONDS))

    def note_zone_missing(self, partition: Partition, snapshots: Sequence[Snapshot], until: datetime) -> None:
        key, counts_until = partition.left_for_zone, to_ms(until + _LEFT_COUNTS_FOR)
        entries = [part for snapshot in snapshots for part in (counts_until, snapshot.address)]
        self.link.insist(partition.prefix, (b"ZADD", key, *entries), (b"EXPIRE", key, _LEFT_KEYS_SECONDS))

    def left_counts(self, now: datetime) -> dict[str, int]:
        """For each feature, how many due records a beat or worker has left for want of it, and nobody has taken."""
        counts: Counter[str] = Counter()
        for partition in self.namespace.partitions():
            (found,) = self.link.send(partition.prefix, (b"ZRANGEBYSCORE", partition.lacking, to_ms(now), b"+inf"))
            if features := [feature.decode(errors="replace") for feature in found]:
                commands = [(b"ZCOUNT", partition.left_for(feature), to_ms(now), b"+inf") for feature in features]
                counts.update(dict(zip(features, self.link.send(partition.prefix, *commands), strict=True)))
        return {feature: count for feature, count in sorted(counts.items()) if count}

    def set_aside(self, partition: Partition, snapshot: Snapshot) -> None:
        """Keep a damaged or vanished record from troubling anyone again, unless it has been rewritten."""
        address = snapshot.address
        reason = str(snapshot.problem or f"The record of {address!r} is gone from under its index entry.")
        labels = [label + address for label in (*STATE_LABELS.values(), FAILING_LABEL, DECLARED_LABEL)]
        lease = self.settings.run_lease // MILLISECOND
        if self.run_script(scripts.SET_ASIDE, partition, (address, snapshot.stamp, reason, lease, *labels)):
            logger.error("%s Its bytes, if any, are set aside: see `celery txsched doctor`.", reason)

    def body_of(self, partition: Partition, call: Call) -> bytes:
        if not call.blob:
            return call.body
        body: bytes | None = self.link.send(partition.prefix, (b"GET", partition.blob(call.blob)))[0]
        if body is None:
            raise UnreadableRecord("Its arguments are gone from Redis, perhaps evicted. Place it again.")
        return body

    def count(self, partition: Partition, event: str, times: int = 1) -> None:
        self.link.insist(partition.prefix, (b"HINCRBY", partition.counts, event, times))

    def run_script(
        self,
        script: Script,
        partition: Partition,
        arguments: Sequence[Argument],
        *keys: bytes,
        durable: bool = False,
    ) -> Any:
        common = (partition.prefix, partition.epoch, self.clock.script_argument())
        command = script.call((*partition.script_keys, *keys), (*common, *arguments))
        reply = self.send_durably(partition, command) if durable else self.link.send(partition.prefix, command)[0]
        if reply is None:
            raise self.namespace.replaced(partition)
        return reply

    def insist_durably(self, partition: Partition, *commands: RedisCommand) -> list[Any]:
        """As `Link.insist`, for a user's change, which waits for ``txsched_durability``."""
        command = scripts.INSIST.call(partition.script_keys[1:], scripts.in_a_row(commands))
        replies: list[Any] = self.send_durably(partition, command)
        return replies

    def send_durably(self, partition: Partition, command: RedisCommand) -> Any:
        wait = _WAITS.get(self.settings.durability)
        reply, *waited = self.link.send(partition.prefix, *((command, wait) if wait else (command,)))
        if waited and reply is not None and not (waited[0][0] if isinstance(waited[0], list) else waited[0]):
            raise StoreUnavailable(
                f"Redis at {self.settings.safe_url} took the change, but it was not {self.settings.durability} "
                "in time. Check its replicas and its disk, or lower txsched_durability."
            )
        return reply
