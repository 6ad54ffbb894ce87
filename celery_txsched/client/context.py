"""What code knows of the task that it runs in. Each thread and greenlet has its own."""

from __future__ import annotations

import getpass
import socket
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from celery import current_task


@dataclass(frozen=True)
class Occurrence:
    """One firing of a schedule. It is the same across Celery's retries."""

    key: str
    schedule_id: str
    tenant: str | None
    due_at: datetime
    fired_at: datetime
    node: str


running_occurrence: ContextVar[Occurrence | None] = ContextVar("txsched_occurrence", default=None)
pinned_tenant: ContextVar[str | None] = ContextVar("txsched_tenant", default=None)
# Set by a face that knows better than the process does who is asking, such as Flower.
acting_user: ContextVar[str | None] = ContextVar("txsched_user", default=None)


def current_occurrence() -> Occurrence | None:
    """The occurrence that this task is running for, or ``None`` outside a scheduled run."""
    return running_occurrence.get()


def author() -> str:
    """Who a change is put down to."""
    task = current_task._get_current_object()
    return str(acting_user.get() or (task and task.request.id) or _user_at_host())


@cache
def _user_at_host() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user without a name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
