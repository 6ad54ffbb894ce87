"""What tasks really did, kept in a file so that it does not depend on the Redis under test."""

import json
import os
import time
from datetime import datetime
from pathlib import Path

from celery import current_task

from tests.support.waiting import TIMEOUT, wait_until


class Ledger:
    """JSON lines that any number of processes append to."""

    def __init__(self, path, explain=str):
        self.path = Path(path)
        self._explain = explain

    def record(self, event, **fields):
        """Add an entry, with `at` and `pid`, and inside a task `task_id`, `retries` and `worker`."""
        entry = {"event": event, "at": time.time(), "pid": os.getpid()}
        if current_task:
            request = current_task.request
            entry |= {"task_id": request.id, "retries": request.retries, "worker": request.hostname}
        line = json.dumps(entry | fields, default=_as_text) + "\n"
        # One unbuffered write in append mode: lines never interleave, and outlive a kill -9.
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)

    def entries(self, event=None, **fields):
        """The entries of that event with those field values, oldest first."""
        wanted = fields if event is None else {"event": event, **fields}
        text = self.path.read_text() if self.path.exists() else ""
        # What follows the last newline is still being written.
        entries = map(json.loads, text.split("\n")[:-1])
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def wait_for(self, event=None, count=1, *, timeout=TIMEOUT, **fields):
        """Wait for at least `count` such entries, and return all of them."""
        __tracebackhide__ = True

        def enough():
            entries = self.entries(event, **fields)
            return entries if len(entries) >= count else None

        what = f"{count} ledger entries like { ({'event': event} | fields) }"
        return wait_until(enough, what, timeout=timeout, explain=self._explain)


def _as_text(value):
    return value.isoformat() if isinstance(value, datetime) else str(value)
