"""The firing pass: claim, decide, open, publish, commit. Each step is done once for the whole batch."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry
from msgspec import Struct

from celery_txsched.beat.evidence import Evidence
from celery_txsched.beat.membership import Contact
from celery_txsched.beat.publish.publisher import Publisher
from celery_txsched.beat.publish.run_message import Outgoing, log_sending, outgoing_for
from celery_txsched.cadences.custom import Custom
from celery_txsched.cadences.times import to_ms
from celery_txsched.declare.code import Code
from celery_txsched.errors import StoreUnavailable, TxSchedError, reason_for
from celery_txsched.protocol.decision import decide
from celery_txsched.protocol.delivery import Delivery, Refused, committed
from celery_txsched.protocol.record import OpenRun, Record
from celery_txsched.protocol.recovery import DueAnswer, Outlook
from celery_txsched.protocol.zone_data import missing_zone
from celery_txsched.rules.backoff import RetryPolicy
from celery_txsched.store import presence
from celery_txsched.store.clock import Moment
from celery_txsched.store.codec import NewerFormat, Snapshot
from celery_txsched.store.errands import run_errands
from celery_txsched.store.namespace import Partition
from celery_txsched.store.presence import BeatPresence
from celery_txsched.store.store import Reading, Store
from celery_txsched.store.update import Applied, Contended, Update, apply
from celery_txsched.store.writes import name_of

logger = logging.getLogger("celery_txsched")

# One busy record must not delay its batch.
_ATTEMPTS = 4
_MOST_LARGE_PAYLOAD_BYTES = 8 * 2**20

# Records that need a missing feature come round again and again. However many there are, this many do so in each
# poll period, until the wait for each reaches the longest.
_LEFT_PER_POLL = 500
_LONGEST_LEFT = timedelta(seconds=30)

# Stock beat's longest sleep, for an object that names no time.
_DEFAULT_SECONDS = 300
_MOST_SECONDS = 10 * 365 * 86400


# A record as it was stored, and the runs that must now be published.
_Opened = tuple[Snapshot, list[OpenRun]]


class Pass(Struct):
    """What the alarm needs to know of a pass."""

    claimed: int
    moment: Moment
    next_look_ms: int | None
    # When the records that were left for another beat come up again.
    left_until: datetime | None = None
    # The latest time that the partition's clock had shown before.
    latest: datetime | None = None
    # A run that waits for a permit leaves it idle, so such passes are not spaced out.
    is_urgent: bool = False


class Firing:
    def __init__(
        self, app: Celery, store: Store, publisher: Publisher, node: str, can_evaluate: Callable[[Record, Code], bool]
    ) -> None:
        self._can_evaluate = can_evaluate
        self._app, self._store, self._publisher, self._node = app, store, publisher, node
        self._settings = settings = store.settings
        self._retry = RetryPolicy(settings.retry_base, settings.retry_max)
        self.evidence = Evidence(store, publisher)
        self._left_until: datetime | None = None
        self._reported_lacking: set[str] = set()

    @property
    def _limit(self) -> int:
        # After an outage, one message tries the broker, so that a whole batch does not earn a backoff.
        return self._settings.max_inflight if self._publisher.outage is None else 1

    def run(
        self, partition: Partition, code: Code, contact: Contact, most: int | None = None, until: datetime | None = None
    ) -> Pass:
        """Nothing is claimed if Redis's clock is past ``until``."""
        claim, done = self._claim(partition, code, most, until)
        in_contact_since = contact.heard(claim.moment)
        decisions = self._decide(claim, code, in_contact_since=in_contact_since)
        opened = self._open(claim, decisions, done)
        deliveries = self._publish(claim, opened, code)
        self._commit(claim, opened, deliveries, done)
        if claim.errands or claim.shelved:
            run_errands(self._store, claim, lambda now: self.outlook(now, code, in_contact_since))
            done.next_look_ms, done.is_urgent = to_ms(claim.moment.now), True
        return done

    def _claim(
        self, partition: Partition, code: Code, most: int | None, until: datetime | None
    ) -> tuple[Reading, Pass]:
        """Take what is due, and keep what this beat can deal with now."""
        claim = self._store.claim(partition, min(self._limit, most or self._limit), until=until)
        taken = len(claim.snapshots) + len(claim.errands) + len(claim.shelved)
        done = Pass(taken, claim.moment, claim.next_look_ms, latest=claim.latest)
        kept, newer, for_other_code, for_next_pass, room = [], [], [], [], _MOST_LARGE_PAYLOAD_BYTES
        for_other_hosts = []
        for snapshot in claim.snapshots:
            record = snapshot.record
            if record is None:
                if isinstance(snapshot.problem, NewerFormat):
                    newer.append(snapshot)
                else:
                    self._store.set_aside(partition, snapshot)
            elif record.declared is not None and not self._can_evaluate(record, code):
                for_other_code.append(snapshot)
            elif zone := missing_zone(record):
                for_other_hosts.append(snapshot)
                if zone not in self._reported_lacking:
                    self._reported_lacking.add(zone)
                    logger.error(
                        "This host lacks the time zone %r, so this beat leaves schedules such as %s to others. "
                        "Upgrade tzdata here, and restart it.",
                        zone,
                        snapshot.name,
                    )
            elif record.call.blob and room <= 0:
                for_next_pass.append(snapshot)
            else:
                room -= record.call.blob_size
                kept.append(snapshot)
        if newer:
            self._leave_for_later_release(claim, newer, done)
        if for_other_code:
            self._leave(claim, for_other_code, done)
        if for_other_hosts:
            self._leave(claim, for_other_hosts, done)
            self._store.note_zone_missing(partition, for_other_hosts, claim.moment.now + self._settings.poll_period)
        if for_next_pass:
            self._store.put_back(partition, for_next_pass, claim.moment.now)
        claim.snapshots = kept
        return claim, done

    def _leave(self, claim: Reading, snapshots: list[Snapshot], done: Pass) -> None:
        """All that are left within a poll period come up together, at a time when the alarm lets others go first."""
        now = claim.moment.now
        if self._left_until is None or not now < self._left_until <= now + self._settings.poll_period:
            self._left_until = now + self._settings.poll_period
        done.left_until = self._left_until
        done.next_look_ms = min(done.next_look_ms or 0, to_ms(self._left_until))
        self._store.put_back(claim.partition, snapshots, self._left_until)

    def _leave_for_later_release(self, claim: Reading, snapshots: list[Snapshot], done: Pass) -> None:
        store, now, poll_period = self._store, claim.moment.now, self._settings.poll_period
        lacking: set[str] = set()
        for snapshot in snapshots:
            assert isinstance(snapshot.problem, NewerFormat)
            lacking.update(snapshot.problem.features)
            if not self._reported_lacking.issuperset(snapshot.problem.features):
                self._reported_lacking.update(snapshot.problem.features)
                logger.warning("%s Until then, this beat leaves such schedules to others.", snapshot.problem)
        polls = sum(store.left_counts(now).values()) // _LEFT_PER_POLL
        # A long wait would make them late for a beat that can fire them, so it is only for when there is none.
        if polls > 1 and not any(beat.features & lacking for beat in presence.live(store, BeatPresence, now)):
            until = now + min(polls * poll_period, max(_LONGEST_LEFT, poll_period))
            store.put_back(claim.partition, snapshots, until)
        else:
            until = now + poll_period
            self._leave(claim, snapshots, done)
        store.note_left(claim.partition, snapshots, until)

    def _decide(self, claim: Reading, code: Code, *, in_contact_since: datetime) -> Update:
        """Apply the rules to every claimed record. None of that is stored yet."""
        self.evidence.forget()
        spare = self._limit - len(claim.snapshots)
        outlook = self.outlook(claim.moment.now, code, in_contact_since)

        def rule(_: int, record: Record | None, now: datetime) -> tuple[Record | None, list[OpenRun]]:
            nonlocal outlook, spare
            if record is None or (record.declared is not None and not self._can_evaluate(record, code)):
                return record, []
            if now is not outlook.now:
                outlook = self.outlook(now, code, in_contact_since)
            # A backfill gives one record many runs. They get the room that the batch has left.
            record, runs = decide(record, outlook, 1 if record.call.blob else 1 + spare)
            spare -= max(len(runs) - 1, 0)
            return record, runs

        decisions = Update(self._store, claim, rule, for_beat=True)
        decisions.decide()
        return decisions

    def _open(self, claim: Reading, decisions: Update, done: Pass) -> list[_Opened]:
        """Store the runs before any is sent, so that no message finds its run missing."""
        applied = decisions.write(_ATTEMPTS)
        if claim.snapshots:
            done.next_look_ms = applied.next_look_ms
        opened = []
        for snapshot, runs in zip(applied.snapshots, applied.results, strict=True):
            if isinstance(runs, Exception):
                self._put_back_after(runs, claim, snapshot, done)
            elif runs:
                opened.append((snapshot, runs))
                done.is_urgent |= snapshot.record is not None and snapshot.record.policy.limit is not None
        return opened

    def outlook(self, now: datetime, code: Code, in_contact_since: datetime) -> Outlook:
        def ask(record: Record, cadence: Custom, now: datetime) -> DueAnswer:
            answer = _ask_custom(self._app, code.entries[record.id], cadence, now, is_new=not record.has_edits)
            if answer.error is not None:
                logger.error("Schedule %s can't say when it is due: %r", name_of(record), answer.error)
            return answer

        settings = self._settings
        return Outlook(
            now,
            self._node,
            claimed_until=now + settings.claim_timeout,
            leases_end_from=in_contact_since + settings.run_lease,
            stale_after=settings.stale_after,
            retention=settings.retention,
            retry=self._retry,
            look_for=lambda record, run, blocks: self.evidence.look_for(record, run, now, in_contact_since, blocks),
            ask=ask,
        )

    def _put_back_after(self, error: Exception, claim: Reading, snapshot: Snapshot, done: Pass) -> None:
        until = claim.moment.now
        # The next pass deals with a record that somebody changed, or gave a new feature, during this one.
        if not isinstance(error, Contended | NewerFormat):
            until += self._settings.poll_period if isinstance(error, StoreUnavailable) else self._retry.base
            logger.error("Schedule %s could not be decided on.", snapshot.name, exc_info=error)
        self._store.put_back(claim.partition, [snapshot], until)
        done.next_look_ms = min(done.next_look_ms or to_ms(until), to_ms(until))

    def _publish(self, claim: Reading, opened: list[_Opened], code: Code) -> list[list[Delivery]]:
        """For each record, what became of each of its runs."""
        if not opened:
            return []
        partition, epoch = claim.partition, claim.partition.epoch.decode()
        prepared: list[Outgoing | Refused] = []
        # Many runs may share a body that is stored apart.
        bodies: dict[str, bytes] = {}
        for snapshot, runs in opened:
            record = snapshot.record
            assert record is not None
            for run in runs:
                try:
                    call = run.call or record.call
                    if call.blob and call.blob not in bodies:
                        bodies[call.blob] = self._store.body_of(partition, call)
                    body = bodies.get(call.blob, call.body)
                    prepared.append(outgoing_for(record, run, body, code, epoch, claim.moment.now))
                except StoreUnavailable:
                    raise
                except Exception as error:
                    prepared.append(Refused(reason_for(error)))
        messages = [each for each in prepared if isinstance(each, Outgoing)]
        for each in messages:
            log_sending(each.record, each.task, each.task_id)
        sent = iter(self._publisher.publish(messages))
        deliveries = (next(sent) if isinstance(each, Outgoing) else each for each in prepared)
        return [[next(deliveries) for _ in runs] for _, runs in opened]

    def _commit(
        self,
        claim: Reading,
        opened: list[_Opened],
        deliveries: list[list[Delivery]],
        done: Pass,
    ) -> None:
        if not opened:
            return
        stale_after, retry = self._settings.stale_after, self._retry

        def rule(n: int, record: Record | None, now: datetime) -> tuple[Record | None, Any]:
            if record is not None:
                for run, delivery in zip(opened[n][1], deliveries[n], strict=True):
                    record = committed(record, run, delivery, now, stale_after, retry)
            return record, None

        reading = Reading(claim.partition, [snapshot for snapshot, _ in opened], claim.moment, done.next_look_ms)
        now = self._store.clock.since(claim.moment)
        applied = apply(self._store, reading, rule, now=now, for_beat=True, attempts=2 * _ATTEMPTS)
        done.next_look_ms = applied.next_look_ms
        self._report_failed_commits(claim.partition, applied)
        refusals = 0
        for (snapshot, runs), outcomes in zip(opened, deliveries, strict=True):
            for run, outcome in zip(runs, outcomes, strict=True):
                if isinstance(outcome, Refused) and snapshot.record is not None:
                    refusals += 1
                    logger.warning(
                        "Run %s of schedule %s was refused: %r",
                        run.key,
                        name_of(snapshot.record),
                        outcome.reason,
                    )
        if refusals:
            self._store.count(claim.partition, "refused", refusals)

    def _report_failed_commits(self, partition: Partition, applied: Applied) -> None:
        outcomes = zip(applied.snapshots, applied.results, strict=True)
        failed = [(snapshot, result) for snapshot, result in outcomes if isinstance(result, Exception)]
        for snapshot, error in failed:
            logger.warning(
                "Sending for schedule %s could not be recorded (%s). A run that has not started when the claim ends "
                "is sent again.",
                snapshot.name,
                reason_for(error),
                exc_info=None if isinstance(error, TxSchedError) else error,
            )
        if failed:
            self._store.count(partition, "failed_commits", len(failed))


def _ask_custom(app: Celery, entry: ScheduleEntry, cadence: Custom, now: datetime, *, is_new: bool) -> DueAnswer:
    try:
        # The object compares with its own clock, so that is the clock that last_run_at is kept on.
        own_now: datetime = getattr(entry.schedule, "now", app.now)()
        last_run_at: datetime = (entry.last_run_at if is_new else None) or own_now
        if cadence.last_run_at:
            last_run_at = datetime.fromisoformat(cadence.last_run_at)
            if last_run_at.tzinfo is not None and own_now.tzinfo is not None:
                last_run_at = last_run_at.astimezone(own_now.tzinfo)
        is_due, seconds = entry.schedule.is_due(last_run_at)
        seconds = min(max(seconds, 0), _MOST_SECONDS) if isinstance(seconds, int | float) else _DEFAULT_SECONDS
        ask_at = now + timedelta(milliseconds=math.ceil(seconds * 1000))
        if is_due:
            last_run_at = getattr(entry.schedule, "now", app.now)()
    except Exception as error:
        return DueAnswer(False, cadence, f"Its is_due() failed: {reason_for(error)}")
    return DueAnswer(bool(is_due), Custom(cadence.description, last_run_at.isoformat(), ask_at))
