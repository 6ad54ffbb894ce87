"""Holds what the task wrote down against the clock. The scheduler's own history has no say."""

from datetime import datetime
from typing import NamedTuple


class Run(NamedTuple):
    due_at: datetime
    key: str
    beat: str


class Tally(NamedTuple):
    due: int
    ran: int
    lost: int
    doubled: int

    @property
    def clean(self):
        # A run that was never due, as during the pause, shows as more runs than slots.
        return self.due == self.ran > 0 and not self.lost and not self.doubled


def read_runs(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    fields = (line.split(" ", 2) for line in lines)
    return [Run(datetime.fromisoformat(due_at), key, beat) for due_at, key, beat in fields]


def due_slots(first, period, *, until, paused_at, resumed_at):
    grid = (first + index * period for index in range((until - first) // period + 1))
    return [slot for slot in grid if not paused_at < slot <= resumed_at]


def tally(slots, runs):
    served = {run.due_at for run in runs}
    return Tally(due=len(slots), ran=len(runs), lost=len(set(slots) - served), doubled=len(runs) - len(served))
