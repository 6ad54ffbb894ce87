"""Sending a batch to a Redis broker in one round trip. kombu still routes and encodes each message."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import Any

from redis.exceptions import NoPermissionError

# A larger message gets a command of its own, so that no command keeps Redis busy for long.
_LARGEST_SHARING_A_COMMAND = 8192


class Pipelining:
    """Stands in for the Redis client that beat's channel would otherwise build for each command.

    kombu's own batches need 5.7, and cost one command a message; here it is one a queue.
    """

    def __init__(self, channel: Any) -> None:
        with channel.conn_or_acquire() as client:
            self._client = client
        channel.conn_or_acquire = lambda client=None: nullcontext(client or self)
        self._is_holding = False
        self._pushes: list[tuple[str, list[str]]] = []
        self._open_pushes: dict[str, list[str]] = {}
        self._announcements: list[tuple[str, str]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def lpush(self, key: str, message: str) -> None:
        if not self._is_holding:
            self._client.lpush(key, message)
        elif len(message) > _LARGEST_SHARING_A_COMMAND:
            self._open_pushes.pop(key, None)
            self._pushes.append((key, [message]))
        elif key in self._open_pushes:
            self._open_pushes[key].append(message)
        else:
            self._open_pushes[key] = [message]
            self._pushes.append((key, self._open_pushes[key]))

    def publish(self, topic: str, message: str) -> None:
        if self._is_holding:
            self._announcements.append((topic, message))
        else:
            self._client.publish(topic, message)

    def hold(self) -> None:
        self._is_holding = True

    def flush(self) -> None:
        pushes, announcements = self._pushes, self._announcements
        self._is_holding, self._pushes, self._open_pushes, self._announcements = False, [], {}, []
        # Broadcasts and task-sent events have no guard against a repeat, so they wait until the pushes have worked.
        with self._client.pipeline(transaction=False) as pipeline:
            for key, messages in pushes:
                pipeline.lpush(key, *messages)
            pipeline.execute()
            for topic, message in announcements:
                pipeline.publish(topic, message)
            pipeline.execute()

    def check(self) -> None:
        """Raise if Redis takes no writes, being full or a replica. ``XX`` keeps the key from being created."""
        with suppress(NoPermissionError):
            self._client.set("txsched-probe", "", xx=True)
