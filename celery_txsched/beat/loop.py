"""One beat: a heartbeat, reconciling, firing and purging, each when it is due, whatever Redis is doing."""

from __future__ import annotations

import logging
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property

from celery import Celery

from celery_txsched.beat.alarm import Alarm
from celery_txsched.beat.alerts import Alerts
from celery_txsched.beat.firing import Firing
from celery_txsched.beat.membership import Contact, Membership
from celery_txsched.beat.publish.publisher import Publisher
from celery_txsched.beat.reconciler import Reconciler
from celery_txsched.beat.timekeeper import Timekeeper
from celery_txsched.declare.code import Code
from celery_txsched.errors import SettingsError, StoreUnavailable
from celery_txsched.protocol.condition import is_purgeable
from celery_txsched.protocol.record import Record
from celery_txsched.service.calls.launcher import register_launcher
from celery_txsched.service.wording import named
from celery_txsched.store import limits, presence
from celery_txsched.store.calendar_users import walk_on
from celery_txsched.store.codec import NewerFormat
from celery_txsched.store.deadlines import Deadlines
from celery_txsched.store.errands import recover_errands, renew_errands
from celery_txsched.store.namespace import Partition, StoreReplaced
from celery_txsched.store.store import Store, StoreUnfit
from celery_txsched.store.update import apply

logger = logging.getLogger("celery_txsched")

_RETRY_REDIS_AFTER = 0.25
_PROBE_BROKER_EVERY = 1.0
# No message leaves before its whole batch is ready, so a burst begins with a small one.
_FIRST_BATCH = 24
# In place of a partition's number, for a step that concerns them all.
_WHOLE_STORE = -1

_PURGED_AT_ONCE = 200
# How long a settled record that needs a missing feature stays out of the way of those that this beat can purge.
_UNPURGEABLE_LEFT_FOR = timedelta(hours=1)


class Beat:
    def __init__(
        self,
        app: Celery,
        store: Store,
        code: Code,
        publisher: Publisher,
        node: str | None = None,
        *,
        in_threads: bool = True,
    ) -> None:
        register_launcher(app)
        # The suffix tells apart containers that share a host name and a process id.
        self.node = node or f"beat-{os.getpid()}-{os.urandom(2).hex()}@{socket.gethostname()}"
        self.declare(code)
        self._store, self._publisher = store, publisher
        store.spare_other_partitions()
        self._poll_period = store.settings.poll_period.total_seconds()
        self._membership = Membership(app, store, self.node)
        self._reconciler = Reconciler(store, self.node, self._membership.live_beats)
        self.firing = Firing(app, store, publisher, self.node, self._reconciler.can_evaluate)
        self._alerts = Alerts(app, store, self.node, in_threads=in_threads)
        self._deadlines: defaultdict[int, Deadlines] = defaultdict(lambda: Deadlines(store))
        longest_gap = max(store.settings.run_lease / 2, store.settings.poll_period * 2)
        self._contacts: defaultdict[int, Contact] = defaultdict(lambda: Contact(longest_gap))
        self._timekeepers: defaultdict[int, Timekeeper] = defaultdict(lambda: Timekeeper(store, self.node))
        self._partitions: list[Partition] = []
        self._failing: set[int] = set()
        self._keep_house_at = self._purge_at = self._probe_at = self._walk_at = 0.0

    @cached_property
    def _alarm(self) -> Alarm:
        return Alarm(self._store.listen(), self._poll_period)

    def work(self) -> None:
        """Do whatever is due, with at most one pass for each partition."""
        if self._membership.is_news(self._publisher.outage) and not self._failing:
            self._keep_house_at = 0.0
        if time.monotonic() >= self._keep_house_at:
            self._keep_house_at = time.monotonic() + self._membership.period
            self._guarded(_WHOLE_STORE, self.keep_house)
        if time.monotonic() >= self._probe_at and not self._publisher.probe():
            self._probe_at = time.monotonic() + _PROBE_BROKER_EVERY
        for partition in self._partitions:
            if time.monotonic() >= self._probe_at and self._alarm.is_due(partition.number):
                most = _FIRST_BATCH if self._alarm.was_idle(partition.number) else None
                self._guarded(partition.number, self.fire, partition, most)
        if self._partitions and time.monotonic() >= self._walk_at:
            self._walk_at = time.monotonic() + self._membership.period
            if not self._failing:
                self.walk()
        if self._partitions and time.monotonic() >= self._purge_at:
            self._purge_at = time.monotonic() + self._membership.period
            for partition in self._partitions:
                if partition.number not in self._failing:
                    self._guarded(partition.number, self._purge, partition)

    def sleep(self, longest: float) -> None:
        now = time.monotonic()
        until = min(now + min(longest, self._poll_period), self._keep_house_at)
        if self._partitions:
            until = min(until, self._purge_at, self._walk_at)
        if not self._partitions or now < self._probe_at:
            time.sleep(max(min(until, max(self._probe_at, now + _RETRY_REDIS_AFTER)) - now, 0))
        else:
            self._alarm.sleep(len(self._partitions), until)

    def keep_house(self) -> None:
        """Send the heartbeat and reconcile. Nothing is fired before this has worked once."""
        store = self._store
        partitions = store.namespace.partitions(create=True)
        if not self._membership.has_joined:
            for warning in store.server_warnings():
                logger.warning("%s", warning)
        now = self._membership.announce(self.code, self._publisher.outage)
        if self._partitions and self._timekeepers[0].doubts(now):
            # By that clock every other process is dead, and what it declares would be retired.
            self._membership.contact.lost()
            return
        if not self._partitions:
            limits.declare(store, store.settings.limits)
            for partition in partitions:
                renew_errands(store, partition, now)
        self._reconciler.run(self.code)
        presence.forget_the_dead(store, now)
        self.firing.evidence.notice_deaths(now)
        self._partitions = partitions
        for partition in partitions:
            if partition.number not in self._failing:
                with suppress(StoreUnavailable):
                    recover_errands(store, partition, now)
        self.watch(now)

    def watch(self, now: datetime) -> None:
        """Find the schedules that have been silent too long, and see to the alerts."""
        for partition in self._partitions:
            if partition.number not in self._failing:
                with suppress(StoreUnavailable):  # One node of a Cluster that is down must not stop the others.
                    self._watch(partition, now)

    def _watch(self, partition: Partition, now: datetime) -> None:
        """Apart from firing, since a broker that is down stops that, and is when an alert matters most."""
        if not self._timekeepers[partition.number].is_sitting_out:
            self._deadlines[partition.number].judge(partition, now)
        self._alerts.attend(partition, now)

    def fire(self, partition: Partition, most: int | None = None) -> int:
        """One firing pass. Returns how many records it claimed, and at least 1 while it mends."""
        number, asked_at = partition.number, self._store.clock.steady()
        timekeeper, contact = self._timekeepers[number], self._contacts[number]
        done = self.firing.run(partition, self.code, contact, most, timekeeper.latest_believable())
        self._alarm.looked(number, done)
        is_mending = timekeeper.mend(partition, done.moment.now, done.latest)
        timekeeper.heard(partition, done.moment.now, asked_at)
        if timekeeper.is_sitting_out:
            contact.lost()
        if done.is_urgent and number:
            # The time of a limit's next round is kept in the first partition.
            self._alarm.postpone(0, 0)
        if is_mending:
            self._alarm.postpone(number, 0)
        if self._publisher.is_down:
            self._probe_at = time.monotonic() + _PROBE_BROKER_EVERY
        return done.claimed or is_mending

    def walk(self) -> bool:
        """One step of the walk that follows a calendar's edit. Returns whether there may be more."""
        try:
            is_more = walk_on(self._store)
        except StoreUnavailable as error:
            logger.warning("Schedules could not be brought into line with a calendar yet: %s", error)
            return False
        if is_more:
            self._walk_at = 0.0
        return is_more

    def purge(self) -> bool:
        """One slice of each partition. Returns whether there may be more."""
        is_more = [self._purge(partition) for partition in self._partitions]
        return any(is_more)

    def _purge(self, partition: Partition) -> bool:
        is_more = purge_slice(self._store, partition, self._timekeepers[partition.number].latest_believable())
        if is_more:
            self._purge_at = 0.0
        return is_more

    def declare(self, code: Code) -> None:
        self.code, self._keep_house_at = code, 0.0
        for schedule_id, caution in code.cautions:
            logger.warning("%s", caution.about(named(None, schedule_id)))

    def close(self) -> None:
        if not self._failing:
            with suppress(StoreUnavailable):
                self._membership.leave()
        self._alerts.close()
        self._alarm.close()
        self._publisher.close()

    def _guarded(self, scope: int, step: Callable[..., object], *arguments: object) -> None:
        try:
            step(*arguments)
        except StoreReplaced:
            logger.error("Redis has lost this namespace's data. Declared schedules will be restored; others are gone.")
            self._partitions, self._keep_house_at = [], 0.0
            self._lose_contact(_WHOLE_STORE)
        except StoreUnavailable as error:
            if isinstance(error, StoreUnfit) and not self._membership.has_joined:
                raise SettingsError(str(error)) from None
            if not self._failing:
                logger.error("%s Beat keeps trying.", error)
            self._failing.add(scope)
            # What concerns the whole store is kept in partition 0.
            self._lose_contact(max(scope, 0) if len(self._partitions) > 1 else scope)
            if scope == _WHOLE_STORE:
                self._keep_house_at = time.monotonic() + _RETRY_REDIS_AFTER
            else:
                self._alarm.postpone(scope, _RETRY_REDIS_AFTER)
        else:
            if scope in self._failing:
                self._failing.remove(scope)
                if not self._failing:
                    logger.warning("Redis is back.")

    def _lose_contact(self, scope: int) -> None:
        if scope <= 0:
            self._membership.contact.lost()
        for number, contact in self._contacts.items():
            if scope in (number, _WHOLE_STORE):
                contact.lost()


def purge_slice(store: Store, partition: Partition, until: datetime | None = None) -> bool:
    """Returns whether there may be more."""
    claim = store.claim(partition, _PURGED_AT_ONCE, settled_for=store.settings.retention, until=until)
    for snapshot in claim.snapshots:
        if not snapshot.stamp:
            store.set_aside(partition, snapshot)
    claim.snapshots = [snapshot for snapshot in claim.snapshots if snapshot.stamp]
    if newer := [snapshot for snapshot in claim.snapshots if isinstance(snapshot.problem, NewerFormat)]:
        until = claim.moment.now - store.settings.retention + _UNPURGEABLE_LEFT_FOR
        store.put_back(partition, newer, until, settled=True)
    # No second attempt: a record that has changed since the claim may have been settled anew.
    apply(store, claim, _purged, for_beat=True, attempts=1)
    return bool(claim.snapshots)


def _purged(_: int, record: Record | None, now: datetime) -> tuple[Record | None, None]:
    return None if record is None or is_purgeable(record) else record, None
