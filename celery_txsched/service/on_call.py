"""The commands that change a part of a schedule, or add a run to it."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from msgspec import field
from msgspec.structs import replace

from celery_txsched.cadences.kinds import KINDS
from celery_txsched.errors import InvalidSchedule, ScheduleChanged, ScheduleSettled
from celery_txsched.protocol import control, edits, extra_runs, next_occurrence
from celery_txsched.protocol.condition import takes_no_runs
from celery_txsched.protocol.fields import CADENCE_FIELDS, CALL_FIELDS, Fields, call_fields, call_from
from celery_txsched.protocol.policy import Policy
from celery_txsched.protocol.record import Act, Call, ClosedRun, OpenRun, Record
from celery_txsched.protocol.revisions import revision_of
from celery_txsched.rules.schedule import settled
from celery_txsched.service.calls.launcher import LAUNCH_TASK
from celery_txsched.service.commands import Answer, ScheduleCommand
from celery_txsched.service.definitions import digest_of
from celery_txsched.service.edits import options_in_context_of
from celery_txsched.service.views import Run, Schedule
from celery_txsched.service.wording import named

_FIELDS = frozenset({*CADENCE_FIELDS, *CALL_FIELDS, *Policy.__struct_fields__})
_CADENCE_KEYS = frozenset(key for kind in KINDS.values() for key in kind.export_keys)


class _Noted(ScheduleCommand[Answer], frozen=True):
    note: str | None = None

    def _unspent(self, record: Record | None) -> Record:
        record = self._live(record, settled)
        if record.cadence is None and control.is_spent(record):
            name = named(self.tenant, self.schedule_id)
            raise ScheduleSettled(
                f"Schedule {name} is a one-shot whose run has started. Place it again, or trigger it."
            )
        return record


class _WithFields(_Noted[Answer], frozen=True):
    fields: dict[str, Any] = field(default_factory=dict)
    max_payload: int = 0

    def __post_init__(self) -> None:
        """A later release's row may name more than these rules know, and they would pass over that in silence."""
        unknown = self.fields.keys() - _FIELDS or set(self.fields.get("cadence") or ()) - _CADENCE_KEYS
        if unknown:
            raise ValueError(f"this release does not know `{min(unknown)}`")

    @property
    def size(self) -> int:
        return sum(len(self.fields.get(name, "")) for name in CALL_FIELDS)

    def _check(self, call: Call, act: Act) -> None:
        if len(call.body) > self.max_payload:
            raise InvalidSchedule(
                f"with its other arguments, these are larger than txsched_max_payload ({self.max_payload:,} bytes); "
                "store the data elsewhere and pass its id, or raise the setting"
            )
        if self.fields.keys() & {"args", "kwargs"}:
            if call.task == LAUNCH_TASK:
                raise InvalidSchedule("a chain, group or chord has no arguments of its own. Place it again.")
            act.check_call(call)


class Edit(_WithFields[Schedule], frozen=True, tag="edit"):
    doing = "editing"
    if_revision: int | None = None
    # The app's, for a cadence that comes to need one.
    default_zone: str | None = None

    def apply(self, record: Record | None, act: Act) -> tuple[Record, Record]:
        if record is not None and self.if_revision not in (None, revision_of(record)):
            raise ScheduleChanged(
                f"Schedule {named(self.tenant, self.schedule_id)} has been redefined since revision "
                f"{self.if_revision}, so nothing was changed. Look at it again, and then repeat the edit."
            )
        record = self._unspent(record)
        fields: Fields = dict(self.fields)
        if "options" in fields:
            fields["options"] = options_in_context_of(fields["options"], act.body_of(self.tenant, record.call))
        definition = edits.with_fields(
            record, fields, act, self.default_zone, is_canvas=record.call.task == LAUNCH_TASK
        )
        if definition.call is not record.call:
            self._check(definition.call, act)
            # A declared schedule's digest stays its code's, with which a deploy is compared.
            if record.cadence is not None and record.declared is None:
                definition = replace(definition, digest=digest_of(definition.call))
        record = edits.edit(record, definition, fields, act, self.note)
        return record, record


class Revert(_Noted[Schedule], frozen=True, tag="revert"):
    doing = "reverting"

    def apply(self, record: Record | None, act: Act) -> tuple[Record, Record]:
        record = edits.revert(self._live(record, takes_no_runs), act, self.note)
        return record, record


class Move(_Noted[Schedule], frozen=True, tag="move"):
    doing = "moving"
    # Without ``at``, it is due this long after the command is applied.
    at: datetime | None = None
    after: timedelta = timedelta(0)

    def apply(self, record: Record | None, act: Act) -> tuple[Record, Record]:
        record = next_occurrence.move(self._unspent(record), self.at or act.now + self.after, act, self.note)
        return record, record


class Skip(_Noted[Schedule], frozen=True, tag="skip"):
    doing = "skipping"

    def apply(self, record: Record | None, act: Act) -> tuple[Record, Record]:
        record = next_occurrence.skip(self._unspent(record), act, self.note)
        return record, record


class Dismiss(_Noted[Schedule], frozen=True, tag="dismiss"):
    doing = "dismissing"

    def apply(self, record: Record | None, act: Act) -> tuple[Record, Record]:
        record = control.dismiss(self._live(record, lambda _: False), act, self.note)
        return record, record


class Trigger(_WithFields[Run], frozen=True, tag="trigger"):
    doing = "triggering"

    def apply(self, record: Record | None, act: Act) -> tuple[Record, OpenRun | ClosedRun]:
        record, call = self._live(record, takes_no_runs), None
        if self.fields:
            call = call_from(call_fields(act.body_of(self.tenant, record.call)) | self.fields, record.call)
            self._check(call, act)
        return extra_runs.trigger(record, act, call, self.note)


class Retry(_Noted[Run], frozen=True, tag="retry"):
    doing = "retrying"
    key: str | None = None

    def apply(self, record: Record | None, act: Act) -> tuple[Record, OpenRun | ClosedRun]:
        return extra_runs.retry(self._live(record, takes_no_runs), self.key, act, self.note)


class Backfill(ScheduleCommand[list[Run]], frozen=True, tag="backfill"):
    doing = "backfilling"
    start: datetime
    end: datetime

    def apply(self, record: Record | None, act: Act) -> tuple[Record, list[OpenRun]]:
        return extra_runs.backfill(self._live(record, takes_no_runs), self.start, self.end, act)
