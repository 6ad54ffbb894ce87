"""What a record asks of the processes that act on it, and what this release can do.

Both are derived from the structs, so a new cadence or a new policy needs no edit here.
"""

from __future__ import annotations

from functools import cache
from typing import get_args, get_type_hints

from msgspec.structs import fields

from celery_txsched.errors import TxSchedError, shown
from celery_txsched.protocol.policy import Policy
from celery_txsched.protocol.record import Record
from celery_txsched.protocol.runs import has_own_arguments
from celery_txsched.protocol.states import ClosedStatus

# Every record that release 1.0 can't hold needs this, whatever else it needs.
FORMAT_2 = "format-2"

# These two describe release 1.0, and so never change. The policies are in its order.
POLICIES_OF_1_0 = (
    *("initial_delay", "auto_start", "start_at", "end_at", "max_runs", "overlap", "grace", "jitter"),
    *("continue_on_error", "delay_after_error", "on_crash", "parents"),
)
_STATUSES_OF_1_0 = frozenset({"succeeded", "failed", "lost", "skipped", "missed", "withdrawn", "expired"})

# The keys of `Record.ext` that rules set and remove, each with whether a process must understand it to act on the
# record. The store keeps every other key, whatever a rule does.
EXT_KEYS: dict[str, bool] = {
    **dict.fromkeys(("permits", "overrides", "paused-until", "throttle", "brought-forward"), True),
    **dict.fromkeys(("silence", "revision", "put-off"), False),
}
# These are only nice to have, and raise no record's format. In format 1, release 1.0 erases them as it writes.
ERASABLE_KEYS = frozenset({"revision", "put-off"})

# Release 1.0 would give such a run its schedule's arguments, if it had trouble sending it.
_OWN_ARGUMENTS = "run:arguments"

# No record needs this: a hold is stored apart from those that it holds.
HOLDS = "holds"

NO_FEATURES: frozenset[str] = frozenset()


@cache
def _later_policies(kind: type[Policy]) -> tuple[tuple[str, object], ...]:
    """The name and default of each policy that release 1.0 lacks."""
    default = kind()
    return tuple((each.name, getattr(default, each.name)) for each in fields(kind) if each.name not in POLICIES_OF_1_0)


def needs_of(record: Record) -> frozenset[str]:
    """The features that a process must have to act on this record. With none, it is stored in format 1."""
    needs: list[str] = []
    if (cadence := record.cadence) is not None and cadence.feature is not None:
        needs += filter(None, (cadence.feature, cadence.plain.feature))
    for name, default in _later_policies(type(record.policy)):
        if getattr(record.policy, name) != default:
            needs.append(f"policy:{name}")
    # The latest line of history is inside the record, where a status that the reader can't decode looks like damage.
    if record.last_run is not None and record.last_run.status not in _STATUSES_OF_1_0:
        needs.append(f"status:{record.last_run.status}")
    for run in record.runs:
        if run.call is not None and has_own_arguments(run.key):
            needs.append(_OWN_ARGUMENTS)
    if record.ext and not ERASABLE_KEYS.issuperset(record.ext):
        needs += [FORMAT_2, *(f"ext:{key}" for key in record.ext if EXT_KEYS.get(key))]
    return frozenset((FORMAT_2, *needs)) if needs else NO_FEATURES


def _supported() -> frozenset[str]:
    cadences = [kind for kind in get_args(get_type_hints(Record)["cadence"]) if kind is not type(None)]
    return frozenset(
        {FORMAT_2, HOLDS, _OWN_ARGUMENTS}
        | {kind.feature for kind in cadences if kind.feature is not None}
        | {f"policy:{name}" for name, _ in _later_policies(Policy)}
        | {f"status:{status}" for status in get_args(ClosedStatus) if status not in _STATUSES_OF_1_0}
        | {f"ext:{key}" for key, is_needed in EXT_KEYS.items() if is_needed}
    )


SUPPORTED = _supported()

# The releases that one can go back to. Each is added as it is published, with its `SUPPORTED` spelt out.
RELEASES: dict[str, frozenset[str]] = {
    "1.0": NO_FEATURES,
    "2.0": frozenset(
        {
            *("format-2", "holds", "run:arguments", "policy:limit", "policy:expect_success_within"),
            *("cadence:cron-list", "cadence:rrule", "cadence:skip", "cadence:steps"),
            *("ext:brought-forward", "ext:overrides", "ext:paused-until", "ext:permits", "ext:throttle"),
        }
    ),
}


def features_of_release(release: str) -> frozenset[str]:
    """What a release can do. A patch number makes no difference."""
    features = RELEASES.get(".".join(release.split(".")[:2]))
    if features is None:
        raise TxSchedError(
            f"{shown(release)} is not a release that this one knows. Give one of: {', '.join(RELEASES)}."
        )
    return features
