"""RabbitMQ's publisher confirms, awaited once for a whole batch."""

from __future__ import annotations

from contextlib import suppress
from typing import Any


class Confirms:
    """Numbers whatever is published on the channel, as the broker does, and notes the answer to each."""

    def __init__(self, channel: Any, timeout: float) -> None:
        self._connection, self._timeout = channel.connection, timeout
        self._publish = channel.basic_publish
        self._unanswered: set[int] = set()
        self._rejected: set[int] = set()
        self.latest = 0
        # RabbitMQ has said that it is short of memory or disk, and reads nothing more from this connection.
        self.is_blocked = False
        channel.basic_publish = self._publish_numbered
        channel.events["basic_ack"].add(self._on_answer)
        channel.events["basic_nack"].add(lambda *answer: self._rejected.update(self._on_answer(*answer)))
        self._connection.on_blocked = lambda _: setattr(self, "is_blocked", True)
        self._connection.on_unblocked = lambda: setattr(self, "is_blocked", False)
        channel.confirm_select()

    def wait(self) -> None:
        while self._unanswered:
            try:
                self._connection.drain_events(timeout=self._timeout)
            except TimeoutError:
                cause = "it is short of memory or disk" if self.is_blocked else f"it was silent for {self._timeout:g} s"
                raise TimeoutError(f"RabbitMQ did not confirm the message: {cause}") from None

    def listen(self) -> None:
        """Take in what the broker has said meanwhile. Raises if that is a goodbye."""
        with suppress(TimeoutError):
            while True:
                self._connection.drain_events(timeout=0)

    def is_answered(self, number: int) -> bool:
        return number not in self._unanswered

    def is_rejected(self, number: int) -> bool:
        return number in self._rejected

    def forget(self) -> None:
        self._rejected.clear()

    def _publish_numbered(self, *args: Any, **kwargs: Any) -> Any:
        # A message that can't be encoded raises before anything is written, and takes no number.
        result = self._publish(*args, **kwargs)
        self.latest += 1
        self._unanswered.add(self.latest)
        return result

    def _on_answer(self, number: int, and_earlier: bool) -> set[int]:
        answered = {each for each in self._unanswered if each <= number} if and_earlier else {number}
        self._unanswered -= answered
        return answered
