"""Publishing a batch, so that neither one bad message nor a dead broker costs more than it must."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from celery import Celery, Task
from celery.result import denied_join_result

from celery_txsched.beat.broker import Broker, takes_nothing
from celery_txsched.beat.outgoing import Outgoing, send_plainly
from celery_txsched.beat.producer import BeatProducer
from celery_txsched.beat.shortcut import Shortcut
from celery_txsched.client.reasons import reason_for
from celery_txsched.rules.sending import Declined, Delivery, Refused, Sent

logger = logging.getLogger("celery_txsched")

# So many messages in a row can't all be to blame for breaking the connection.
_BREAKS_MEANING_DOWN = 3


class _BrokerDown(Exception):
    pass


class Publisher:
    """``detour`` may choose, for a message, a function that sends it in place of the usual ways."""

    def __init__(
        self, app: Celery, detour: Callable[[Outgoing], Callable[[Outgoing, Any], Any] | None] | None = None
    ) -> None:
        self._app = app
        self._detour = detour
        self._broker = Broker(app)
        self._shortcut = Shortcut(app)
        self._breaks = 0
        self.is_down = False
        # Why the broker was found down. It stays set until a message gets through.
        self.outage: str | None = None

    def probe(self) -> bool:
        """Whether it is worth claiming. This connects only if the broker was found down."""
        if self.is_down:
            try:
                self._broker.producer()
            except Exception:
                return False
            self.is_down = False
        return True

    def queue_is_empty(self, queue: str) -> bool:
        return self._broker.is_empty(queue)

    def close(self) -> None:
        self._broker.close()

    def publish(self, messages: Sequence[Outgoing]) -> list[Delivery]:
        deliveries: dict[int, Delivery] = {}
        self._breaks = 0
        try:
            # Without this, a Redis result backend subscribes to each result, and must be up to do so.
            with denied_join_result():
                if len(messages) > 1:
                    deliveries = self._send_together(messages)
                for n, message in enumerate(messages):
                    if n not in deliveries:
                        deliveries[n] = self._send_alone(message)
        except _BrokerDown as down:
            if self.outage is None:
                logger.error("The broker is down (%s). Nothing more is claimed until it is back.", down)
            self.outage, self.is_down = str(down), True
            refusal = Refused(f"The broker is down: {down}", broker_is_down=True)
            return [deliveries.get(n, refusal) for n in range(len(messages))]
        if self.outage is not None and any(isinstance(each, Sent) for each in deliveries.values()):
            self.outage = None
            logger.warning("The broker is back.")
        return [deliveries[n] for n in range(len(messages))]

    def _send_together(self, messages: Sequence[Outgoing]) -> dict[int, Delivery]:
        """What is left out of the result is still to be sent."""
        producer = self._producer()
        if not getattr(producer, "supports_batch_publish", False):
            return {}
        deliveries: dict[int, Delivery] = {}
        # A task's own apply_async may take a lock, and must not be called twice for a failed flush.
        alone = {name for name in {message.task for message in messages} if self._sends_itself(name)}
        try:
            with producer.batch():
                for n, message in enumerate(messages):
                    if message.task not in alone:
                        deliveries[n] = self._send(message, producer)
        except Exception:
            self._broker.disconnect()
            return {}
        return deliveries

    def _sends_itself(self, name: str) -> bool:
        task = self._app.tasks.get(name)
        return task is not None and getattr(task.apply_async, "__func__", None) is not Task.apply_async

    def _send_alone(self, message: Outgoing) -> Delivery:
        # The first failure may only mean that an idle connection was closed.
        for is_fresh in (self._sends_itself(message.task), True):
            producer = self._producer()
            try:
                delivery = self._send(message, producer)
            except Exception as error:
                self._broker.disconnect()
                if takes_nothing(error):
                    raise _BrokerDown(reason_for(error)) from None
                failure = error
                if is_fresh:
                    break
            else:
                self._breaks = 0
                return delivery
        self._breaks += self._broker.broke_connection(failure)
        if self._breaks >= _BREAKS_MEANING_DOWN:
            raise _BrokerDown(reason_for(failure))
        return Refused(reason_for(failure))

    def _producer(self) -> BeatProducer:
        try:
            return self._broker.producer()
        except Exception as error:
            raise _BrokerDown(reason_for(error)) from None

    def _send(self, message: Outgoing, producer: BeatProducer) -> Delivery:
        """Raises only what the broker did. Any other error is this message's refusal."""
        producer.delivery = producer.failure = None
        try:
            detour = self._detour and self._detour(message)
            if not detour and self._shortcut.send(message, producer):
                return producer.delivery or Sent("")
            result = detour(message, producer) if detour else send_plainly(self._app, message, producer)
        except Exception as error:
            failure = producer.failure
            if failure is not None and (self._broker.broke_connection(failure) or self._broker.broke_channel(failure)):
                raise failure from None
            return Refused(reason_for(error))
        if producer.delivery is not None:
            return producer.delivery
        if self._app.conf.task_always_eager:
            return Declined("task_always_eager ran it in beat, without a guard.")
        if getattr(result, "id", message.task_id) != message.task_id:
            return Declined(f"The task's apply_async returned another task, {result.id}.")
        return Sent("")  # It went, or will go, through another producer.
