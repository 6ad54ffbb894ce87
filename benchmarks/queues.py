"""Watching a queue from outside, at next to no cost: messages are counted now, and read when the clock has stopped."""

import base64
import json
import time

import redis
from celery import Celery


class RedisQueue:
    poll_period = 0.005

    def __init__(self, client: redis.Redis, name: str = "celery") -> None:
        self._client, self._name = client, name

    def depth(self) -> int:
        return self._client.llen(self._name)

    def take(self, timeout: float) -> tuple[int, float] | None:
        """Block until a message comes. Returns its account and when it came."""
        popped = self._client.brpop([self._name], timeout)
        arrived = time.time()
        return popped and (self._account(popped[1]), arrived)

    def drain(self) -> list[int]:
        found = []
        while messages := self._client.rpop(self._name, 1000):
            found += map(self._account, messages)
        return found

    @staticmethod
    def _account(message: bytes) -> int:
        args, _, _ = json.loads(base64.b64decode(json.loads(message)["body"]))
        return args[0]


class RabbitQueue:
    poll_period = 0.02

    def __init__(self, app: Celery) -> None:
        self._connection = app.connection_for_read()
        self._queue = app.amqp.queues["celery"](self._connection.default_channel)
        self._queue.declare()

    def depth(self) -> int:
        return self._queue.queue_declare(passive=True).message_count

    def drain(self) -> list[int]:
        found, count = [], self.depth()
        with self._connection.Consumer(self._queue, no_ack=True, callbacks=[lambda body, _: found.append(body[0][0])]):
            while len(found) < count:
                self._connection.drain_events(timeout=30)
        return found

    def close(self) -> None:
        self._connection.release()
