"""The producer that beat hands to Celery. It sees what each message became on its way to the broker."""

from __future__ import annotations

from typing import Any

from celery import Celery
from kombu import Producer

from celery_txsched.client.ticket import TICKET_HEADER, sent_from
from celery_txsched.rules.sending import Broadcast, Sent


class BeatProducer(Producer):  # type: ignore[misc]
    def __init__(self, app: Celery, connection: Any, timeout: float) -> None:
        super().__init__(connection, auto_declare=False)
        self._timeout = timeout
        self._declared: set[tuple[type, str]] = set()
        exchanges = [queue.exchange for queue in app.amqp.queues.values() if queue.exchange]
        self._fanouts = {exchange.name for exchange in exchanges if exchange.type == "fanout"}
        # Of the latest message with a ticket; and the latest error that came from here, not from user code.
        self.delivery: Sent | Broadcast | None = None
        self.failure: Exception | None = None

    def publish(self, body: Any, **options: Any) -> Any:
        headers, declare = options.get("headers") or {}, options.get("declare") or ()
        delivery: Sent | Broadcast | None = None
        if TICKET_HEADER in headers:
            if self._is_fanout(options.get("exchange")):
                # Every worker is meant to run it, and the guard would let only one.
                del headers[TICKET_HEADER]
                delivery = Broadcast()
            else:
                delivery = sent_from(headers, declare, options.get("routing_key"))
        # Beat has its own backoff, and declaring a queue again for each message is a third of the work.
        fresh = [entity for entity in declare if (type(entity), entity.name) not in self._declared]
        options.update(retry=False, declare=fresh, timeout=self._timeout, confirm_timeout=self._timeout)
        try:
            result = super().publish(body, **options)
        except Exception as error:
            self.failure = error
            raise
        for entity in fresh:
            if entity.can_cache_declaration:
                self._declared.add((type(entity), entity.name))
        self.delivery = delivery or self.delivery
        return result

    def _is_fanout(self, exchange: Any) -> bool:
        if not exchange:
            return False
        return bool(exchange in self._fanouts if isinstance(exchange, str) else exchange.type == "fanout")
