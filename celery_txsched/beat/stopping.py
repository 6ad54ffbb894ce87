"""Letting the batch in hand go out before beat stops."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class StopSignals:
    """Celery's handlers close the scheduler and raise wherever beat happens to be. This holds them back."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._is_holding = False
        self._held: int | None = None
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._on_signal)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False
        if self._held is not None:
            self._on_signal(self._held, None)

    def restore(self) -> None:
        if threading.current_thread() is threading.main_thread():
            while self._handlers:
                signal.signal(*self._handlers.popitem())

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # A second signal does not wait.
        if self._is_holding and self._held is None:
            self._held = number
            return
        self._held = None
        handler = self._handlers.get(number)
        if not callable(handler):  # The beat inside `worker -B` has none, and would die without a goodbye.
            raise SystemExit
        handler(number, frame)
