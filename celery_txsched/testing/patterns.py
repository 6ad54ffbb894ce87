"""The messages that a simulation may copy, because nothing in the app could tell a copy from one that was published."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from celery import Celery
from kombu import Message

from celery_txsched.beat.publish.publisher import Publisher
from celery_txsched.beat.publish.run_message import Outgoing
from celery_txsched.beat.publish.shortcut import Shortcut
from celery_txsched.celery_compat import publishing_is_watched
from celery_txsched.celery_compat.broker import stock_json_encoder
from celery_txsched.protocol.delivery import Delivery, Sent
from celery_txsched.protocol.record import Call, OpenRun, Record
from celery_txsched.service.calls.payload import Payload, decode_payload
from celery_txsched.service.ticket import TICKET_HEADER, Ticket, as_header
from celery_txsched.testing.isolation import Worker

# A schedule's tenant and id.
Name = tuple[str | None, str]


@dataclass(slots=True)
class _Copy:
    """What a worker reads of a message. kombu's own takes ten times as long to make and decode."""

    headers: dict[str, Any]
    properties: dict[str, Any]
    delivery_info: dict[str, Any]
    payload: Payload
    accept: set[str]


class Pattern(NamedTuple):
    """What became of publishing a schedule's call."""

    call: Call
    message: Message
    sent: Sent

    def message_for(self, record: Record, run: OpenRun, epoch: str) -> _Copy:
        first, ticket = self.message, as_header(Ticket(run.key, record.tenant, record.id, run.serial, epoch))
        return _Copy(
            headers={**first.headers, "id": run.key, "root_id": run.key, TICKET_HEADER: ticket},
            properties={**first.properties, "correlation_id": run.key, "delivery_tag": run.key},
            delivery_info=first.delivery_info,
            payload=decode_payload(first.body),
            accept=first.accept,
        )


class PatternPublisher(Publisher):
    """It adds to ``patterns``."""

    def __init__(self, app: Celery, worker: Worker, patterns: dict[Name, Pattern]) -> None:
        super().__init__(app)
        self._worker, self._patterns = worker, patterns

    def forget(self) -> None:
        """What was worked out of how messages are made, which a test may since have patched or set otherwise."""
        self._patterns.clear()
        self._shortcut = Shortcut(self._app)

    def publish(self, messages: Sequence[Outgoing]) -> list[Delivery]:
        return list(map(self._publish_and_note, messages))

    def _publish_and_note(self, message: Outgoing) -> Delivery:
        (delivery,) = super().publish([message])
        record, received = message.record, self._worker.last_received
        if not isinstance(delivery, Sent) or delivery != Sent(delivery.queue):
            return delivery
        is_json = received.content_type == "application/json" and stock_json_encoder() is not None
        if is_json and self._is_like_the_next(message):
            self._patterns[record.tenant, record.id] = Pattern(record.call, received, delivery)
        return delivery

    def _is_like_the_next(self, message: Outgoing) -> bool:
        record, run = message.record, message.run
        return (
            record.cadence is not None
            and not record.call.by_reference
            and run.call is None
            and run.sent_at is None
            and message.task_id == run.key
            # Copies would share these, and a task may change what it is given.
            and not any(isinstance(each, dict | list) for each in message.headers.values())
            and self._shortcut.serves(message)
            and not publishing_is_watched()
        )
