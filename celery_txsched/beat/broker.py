"""Beat's own connection to the broker: every wait on it is bounded, and RabbitMQ confirms."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from celery import Celery
from redis.exceptions import OutOfMemoryError, ReadOnlyError
from redis.exceptions import TimeoutError as RedisTimeout

from celery_txsched.beat.producer import BeatProducer

_TIMEOUT = 2.0
_BOUNDED_WAITS = {
    "redis": {"socket_timeout": _TIMEOUT, "socket_connect_timeout": _TIMEOUT, "retry_on_timeout": False},
    "amqp": {"confirm_publish": True, "read_timeout": _TIMEOUT, "write_timeout": _TIMEOUT},
}


class Broker:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._connection: Any = None
        self._producer: BeatProducer | None = None

    def producer(self) -> BeatProducer:
        """Connect if need be, trying each of the broker's URLs once."""
        if self._producer is not None:
            return self._producer
        if self._connection is None:
            driver = self._app.connection_for_write().transport.driver_type
            options = {**_BOUNDED_WAITS.get(driver, {}), "max_retries": 0}
            self._connection = self._app.connection_for_write(connect_timeout=_TIMEOUT, transport_options=options)
        for tries_left in reversed(range(max(len(self._connection.alt), 1))):
            try:
                self._connection.default_channel  # noqa: B018
                break
            except Exception:
                self.disconnect()
                self._connection.maybe_switch_next()
                if not tries_left:
                    raise
        self._producer = BeatProducer(self._app, self._connection, _TIMEOUT)
        return self._producer

    def disconnect(self) -> None:
        """Drop the connection without a goodbye, which a frozen broker would never answer."""
        self._producer = None
        if self._connection is not None:
            with suppress(Exception):
                self._connection.collect(socket_timeout=_TIMEOUT)

    def close(self) -> None:
        if self._producer is not None:
            with suppress(Exception):
                self._connection.release()
        self._producer = self._connection = None

    def broke_connection(self, error: BaseException) -> bool:
        return isinstance(error, (OSError, *self._connection.connection_errors))

    def broke_channel(self, error: BaseException) -> bool:
        return isinstance(error, self._connection.channel_errors)

    def is_empty(self, queue: str) -> bool:
        """False if it can't be told."""
        try:
            channel = self.producer().channel
            return not channel.queue_declare(queue=queue, passive=True).message_count
        except Exception as error:
            # On Redis an empty queue does not exist. On RabbitMQ a missing one must be declared again.
            is_missing = "NOT_FOUND" in str(error)
            if not is_missing or self._connection.transport.driver_type == "amqp":
                self.disconnect()
            return is_missing


def takes_nothing(error: BaseException) -> bool:
    """Whether the error shows that the broker, though it may be reached, accepts no message at all."""
    return isinstance(error, TimeoutError | RedisTimeout | OutOfMemoryError | ReadOnlyError) or (
        str(error).startswith(("MISCONF", "NOREPLICAS"))
    )
