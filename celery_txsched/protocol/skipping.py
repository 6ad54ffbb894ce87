"""Keeping a schedule in step with its calendar.

Each write notes which slots are still owed. Whoever then reads the record with another version of the calendar works
the due time out again from those, so it makes no difference who that is.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from celery_txsched.cadences.base import Ended
from celery_txsched.cadences.kinds import AnyCadence
from celery_txsched.cadences.skipping.cadence import Progress, Skipping, no_calendar
from celery_txsched.cadences.skipping.days import Days
from celery_txsched.cadences.times import MILLISECOND
from celery_txsched.errors import CadenceError, InvalidSchedule
from celery_txsched.protocol.due_times import admitted, jitter_offset, within_bounds
from celery_txsched.protocol.record import Act, OpenRun, Record
from celery_txsched.protocol.runs import marked_run
from celery_txsched.rules.schedule import settled


def skipping_of(record: Record | None) -> Skipping | None:
    return None if record is None or record.cadence is None else record.cadence.skipping


def with_days(cadence: AnyCadence, tenant: str | None, act: Act) -> AnyCadence:
    """Ready to be placed."""
    if (skipping := cadence.skipping) is None:
        return cadence
    if (days := act.days_of(tenant, skipping.skip)) is None:
        raise InvalidSchedule(no_calendar(skipping.skip))
    return replace(skipping, days=days)


def without_days(record: Record) -> Record:
    """As it is stored."""
    skipping = skipping_of(record)
    return record if skipping is None else replace(record, cadence=replace(skipping, days=None))


def moved_from(record: Record, run: OpenRun) -> datetime | None:
    skipping = skipping_of(record)
    return None if skipping is None else dict(skipping.progress.moved).get(run.key)


def with_moves(record: Record, runs: list[OpenRun], source: Skipping) -> Record:
    """Keep the slots that these new runs were moved from, by ``source``, for as long as they are open."""
    skipping = skipping_of(record)
    assert skipping is not None
    kept = skipping.progress.moved
    if kept:
        keys = {run.key for run in (*record.runs, *record.abandoned)}
        kept = tuple([move for move in kept if move[0] in keys])
    if source.on_skip != "drop":
        known = dict(kept)
        kept += tuple([(r.key, slot) for r in runs if r.key not in known and (slot := source.moved_from(r.due_at))])
    return record if kept == skipping.progress.moved else replace(record, cadence=skipping.having(moved=kept))


def noted(record: Record, old: Record | None, now: datetime) -> Record:
    """A record with ``skip``, as it must be written."""
    skipping, serial = skipping_of(record), 0 if old is None else old.serial
    assert skipping is not None
    opened = [run for run in record.runs if run.serial > serial and run.role != "extra" and not run.crashes]
    record = with_moves(record, opened, skipping)
    skipping, due_at = skipping_of(record), record.next_due_at
    assert skipping is not None
    if due_at == skipping.progress.due_at or skipping.days is None:
        return record
    slots: tuple[datetime, ...] = ()
    done_until, done = skipping.progress.done_until, skipping.progress.done
    # A slot that has run is past, even if the clock has since fallen behind it.
    passed_until = min(max([now, *(at for at in _times_run(record) if at < due_at)]), due_at - MILLISECOND)
    with suppress(CadenceError):
        landing = skipping.landing(due_at - MILLISECOND)
        slots = landing.slots if landing.at == due_at else ()
        if slots:
            done_until, done = landing.done_until, landing.done
    if not slots:
        with suppress(CadenceError):
            _, _, done_until, done = skipping.landing(passed_until)
    if skipping.on_skip == "drop" or done_until is None:  # A day that is dropped may be opened until it has passed.
        done_until = max(filter(None, (done_until, passed_until)))
    progress = Progress(skipping.progress.version, now, due_at, slots, done_until, done, skipping.progress.moved)
    return replace(record, cadence=replace(skipping, progress=progress))


def following(record: Record, days: Days | None, since: datetime, now: datetime) -> tuple[Record, bool]:
    """A stored record with the days that have been its calendar's ``since`` then, and whether they are news to it."""
    skipping = skipping_of(record)
    assert skipping is not None
    version = days.version if days else ""
    skipping = replace(skipping, days=days)
    if version == skipping.progress.version:
        return replace(record, cadence=skipping), False
    record = replace(record, cadence=skipping.having(version=version))
    if days is None:
        return _stopped(record, no_calendar(skipping.skip)), True
    if marked_run(record) is None and (not skipping.progress.slots or skipping.progress.due_at != record.next_due_at):
        return record, True  # A run or a policy chose its due time.
    try:
        again = _due_again(_past_open_occurrence(record), min(since, now), now)
        if settled(again) and not settled(record) and marked_run(record) is None:
            again = _stopped(replace(again, state=record.state), "Its calendar leaves it no run before end_at.")
        return again, True
    except CadenceError as error:
        has_run, record = marked_run(record) is not None, _past_open_occurrence(record)
        if isinstance(error, Ended) and has_run and not settled(record):
            return replace(record, state="finished"), True
        return _stopped(record, error.message), True


def with_other_skip(record: Record, cadence: AnyCadence, now: datetime) -> Record:
    """Only ``skip`` or ``on_skip`` is edited, so the anchor stays, and so do the slots that are owed."""
    assert record.cadence is not None
    former = skipping_of(record)
    if former is None:
        state, record = record.state, admitted(record)
        record, progress = replace(record, state=state), Progress()
    else:
        record = _past_open_occurrence(record)
        progress = (skipping_of(record) or former).progress
    assert record.cadence is not None
    done_until = progress.done_until
    if former is None:
        done_until = record.next_due_at - MILLISECOND
    elif former.on_skip == "drop" or done_until is None:
        start = record.policy.start_at and record.policy.start_at - MILLISECOND
        done_until = max(filter(None, (done_until, start, min(now, record.next_due_at - MILLISECOND))))
    plain = record.cadence.plain
    if (skipping := cadence.skipping) is None:
        due_at = plain.next_after(done_until)
        while due_at in progress.done:
            due_at = plain.next_after(due_at)
        return replace(record, cadence=plain, next_due_at=_not_too_late(record, due_at, now))
    assert skipping.days is not None
    progress = replace(progress, version=skipping.days.version, done_until=done_until)
    skipping = replace(skipping, cadence=plain, progress=progress)
    skipping.check_moving(now)
    return _due_again(replace(record, cadence=skipping), done_until, now)


def due_with_moves_kept(record: Record, cadence: AnyCadence, due_at: datetime, now: datetime) -> datetime:
    """The due time after an edit of the cadence: a run that was put off is still owed, and one made early is not."""
    if (old := skipping_of(record)) is None or old.on_skip == "drop":
        return due_at
    progress = old.progress
    is_put_off = progress.slots and progress.slots[0] <= now and progress.due_at == record.next_due_at
    if is_put_off and record.state == "active":
        return min(due_at, record.next_due_at)
    with suppress(CadenceError):
        while old.on_skip == "previous":
            slot = cadence.moved_from(due_at) or due_at
            is_old = old.plain.next_after(slot - MILLISECOND) == slot
            if not is_old or slot > (old.landing(record.next_due_at - MILLISECOND).done_until or now):
                break
            due_at = cadence.next_after(due_at)
    return due_at


def with_slots_done(record: Record) -> Record:
    """For an occurrence that a user moves or skips: no edit of the calendar may bring its slots back."""
    skipping = skipping_of(record)
    if skipping is None or not (progress := skipping.progress).slots or progress.due_at != record.next_due_at:
        return record
    if skipping.on_skip == "drop":
        return replace(record, cadence=skipping.having(done_until=progress.slots[-1]))
    return replace(record, cadence=skipping.having(done=(*progress.done, *progress.slots)))


def refuse_while_stopped(record: Record, now: datetime) -> None:
    """For a resume. If its calendar stopped it, this raises `CadenceError` until that is mended."""
    if (skipping := skipping_of(record)) is not None:
        try:
            skipping.next_after(now)
        except Ended:
            if record.last_error and record.next_due_at > now:  # It would run on the day that was closed.
                raise


def _stopped(record: Record, reason: str) -> Record:
    """It counts as failing, so that `status` shows it."""
    if record.state != "active":
        return record
    return replace(record, state="paused", last_error=reason, attempt=1)


def _past_open_occurrence(record: Record) -> Record:
    """Do beat's commit, but leave the due time and the state to the caller."""
    run, skipping = marked_run(record), skipping_of(record)
    if run is None or run.mark is None or skipping is None:
        return record
    progress, seen_at = skipping.progress, run.mark - jitter_offset(record)
    done_until = progress.done_until or seen_at
    if skipping.on_skip == "drop":
        done_until = max(done_until, seen_at, run.due_at)
    else:
        # After an outage, the run also stands for the later slots that have passed.
        with suppress(CadenceError):
            done_until = max(done_until, min(skipping.landing(seen_at).done_until or seen_at, seen_at))
    skipping = skipping.having(done_until=done_until, done=(*progress.done, *progress.slots))
    return replace(admitted(record), cadence=skipping, state=record.state, next_due_at=record.next_due_at)


def _due_again(record: Record, since: datetime, now: datetime) -> Record:
    skipping = skipping_of(record)
    assert skipping is not None
    if skipping.on_skip == "drop":
        # A day that is opened after its slot has passed brings no run.
        is_opened = record.next_due_at in skipping.progress.done
        landing = skipping.landing(since if is_opened else min(since, record.next_due_at - MILLISECOND))
        due_at = landing.at
    else:
        landing = skipping.landing(None)
        due_at = _not_too_late(record, landing.at, now)
    skipping = skipping.having(due_at=due_at, slots=landing.slots, done_until=landing.done_until, done=landing.done)
    return within_bounds(replace(record, cadence=skipping, next_due_at=due_at))


def _times_run(record: Record) -> list[datetime]:
    return [run.due_at for run in (*record.runs, record.last_run) if run is not None]


def _not_too_late(record: Record, due_at: datetime, now: datetime) -> datetime:
    """A time in the past gives way to now if grace could miss it, or if it could repeat the key of an earlier run."""
    if due_at > now or (due_at == record.next_due_at and due_at not in _times_run(record)):
        return due_at
    latest = max([record.created_at, *_times_run(record)])
    return due_at if due_at > latest and record.policy.grace is None else max(now, latest + MILLISECOND)
