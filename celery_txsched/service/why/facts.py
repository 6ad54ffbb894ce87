"""What the store knows of one schedule and of what kept it back, each thing read only if it is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property

from celery_txsched.protocol.record import ClosedRun, Edit, OpenRun, Record
from celery_txsched.service.quoted_errors import note_with_error_type, record_with_error_types, run_with_error_type
from celery_txsched.service.summaries import shown_zone
from celery_txsched.service.why.answer import Why, answer, ending_with
from celery_txsched.service.wording import hold_sentence, stamp
from celery_txsched.store import holds, outages, presence, queries
from celery_txsched.store.holds import Hold, covers
from celery_txsched.store.presence import BeatPresence
from celery_txsched.store.store import Store

_OF_STATE = ("created", "paused", "resumed", "cancelled")


class Facts:
    def __init__(self, store: Store, record: Record, default_zone: str, hide_errors: bool) -> None:
        self._hide_errors = hide_errors
        record = record_with_error_types(record) if hide_errors else record
        self.store, self.record, self.now, self.zone = store, record, store.now(), shown_zone(record, default_zone)

    def time(self, moment: datetime) -> str:
        return stamp(moment, self.zone)

    @cached_property
    def closed(self) -> list[ClosedRun]:
        """Oldest first. A run that was reclaimed is open again, whatever the history says."""
        record, still_open = self.record, {run.serial for run in self.record.runs}
        lines = {line.serial: line for line in (*queries.closed_runs(self.store, record), record.last_run) if line}
        closed = [lines[serial] for serial in sorted(lines) if serial not in still_open and serial <= record.serial]
        return [run_with_error_type(run) for run in closed] if self._hide_errors else closed

    @cached_property
    def runs(self) -> list[OpenRun | ClosedRun]:
        """Oldest first."""
        every: list[OpenRun | ClosedRun] = [*self.closed, *self.record.runs]
        return sorted(every, key=lambda run: run.serial)

    @cached_property
    def history_begins(self) -> datetime | None:
        """A run that was due after this is in the history. None if every run is."""
        if len(self.runs) >= self.record.serial:
            return None
        # The last result is kept however old it is, so it says nothing of the lines after it.
        kept, serial = {run.serial for run in self.runs}, self.record.serial
        while serial in kept:
            serial -= 1
        return min((line.finished_at for line in self.closed if line.serial > serial), default=self.now)

    @cached_property
    def changes(self) -> list[Edit]:
        """Oldest first."""
        return queries.edits(self.store, self.record)[::-1]

    def latest(self, action: str, until: datetime) -> Edit | None:
        return next((each for each in reversed(self.changes) if each.action == action and each.at <= until), None)

    def change_in_words(self, change: Edit | None) -> str | None:
        if change is None:
            return None
        note = note_with_error_type(change.note) if self._hide_errors else change.note
        return ending_with(f"It was {change.action} by {change.by} at {self.time(change.at)}", note)

    def stop_at(self, moment: datetime) -> Why | None:
        """The pause or the cancel that was in force then, as far as the log of changes shows."""
        record, changes = self.record, [each for each in self.changes if each.action in _OF_STATE]
        before = next((each for each in reversed(changes) if each.at <= moment), None)
        after = next((each for each in changes if each.at > moment and each.action != "paused"), None)
        if before is None or (after is None and record.state == "active"):
            return None
        end = self.change_in_words(after)
        if before.action in ("paused", "cancelled"):
            return answer("paused" if before.action == "paused" else "cancelled", self.change_in_words(before), end)
        if before.action == "created" and not record.policy.auto_start:
            return answer("paused", "It was placed with auto_start=False, and so began paused.", end)
        return None

    def obstacle_now(self) -> Why | None:
        """What keeps a beat from sending anything of this schedule."""
        if (hold := holds.hold_on(self.store, self.record.tenant, self.now)) is not None:
            return Why("held", hold_sentence(hold, self.zone))
        if not (beats := presence.live(self.store, BeatPresence, self.now)):
            heard = outages.last_heard(self.store)
            since = "" if heard is None else f": none has been heard from since {self.time(heard)}"
            return Why("no-beat", f"No beat is up{since}.")
        if all(beat.broker_error for beat in beats):
            return Why("refused", ending_with("No beat can reach the broker", beats[0].broker_error))
        return None

    def obstacles(self, start: datetime, end: datetime) -> list[Why]:
        """The holds and outages that were in force at some time from ``start`` until ``end``, oldest first."""
        found = [each for each in self._stretches if each[0] <= end and start < each[1]]
        return [why for _, _, why in sorted(found, key=lambda each: each[0])]

    @cached_property
    def _stretches(self) -> list[tuple[datetime, datetime, Why]]:
        return [*self._holds(), *self._outages()]

    def _holds(self) -> Iterator[tuple[datetime, datetime, Why]]:
        for hold in holds.past(self.store):
            if covers(hold, self.record.tenant):
                yield hold.since, hold.until or self.now, Why("held", self._hold_in_words(hold))

    def _hold_in_words(self, hold: Hold) -> str:
        if hold.until is None or hold.until > self.now:
            return hold_sentence(hold, self.zone)
        span = f"from {self.time(hold.since)} to {self.time(hold.until)}"
        return ending_with(f"It was held by {hold.by} {span}", hold.note)

    def _outages(self) -> Iterator[tuple[datetime, datetime, Why]]:
        for each in outages.past(self.store):
            span = f"from {self.time(each.since)} to {self.time(each.until)}"
            if each.of == "beats":
                why = Why("no-beat", f"No beat was up, or none could reach Redis, {span}.")
            else:
                why = Why("refused", ending_with(f"The broker refused messages {span}", each.reason))
            yield each.since, each.until, why
