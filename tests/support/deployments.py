"""Redis and RabbitMQ as people run them, on loopback. Each is a context manager with Celery's ``.conf``."""

from tests.support.cluster import Cluster
from tests.support.rabbitmq import RabbitMQ
from tests.support.redis_alone import OldestRedis, PlainRedis, SecuredRedis, SocketRedis, TlsRedis, Valkey
from tests.support.sentinel import Sentinels

__all__ = [
    "Cluster",
    "OldestRedis",
    "PlainRedis",
    "RabbitMQ",
    "SecuredRedis",
    "Sentinels",
    "SocketRedis",
    "TlsRedis",
    "Valkey",
]
