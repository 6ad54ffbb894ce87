"""The deployments do what other tests rely on."""

import psutil
import pytest
from celery import Celery

from tests.support.deployments import RabbitMQ, SecuredRedis, Sentinels, SocketRedis, TlsRedis


def connect(conf):
    app = Celery(set_as_current=False)
    app.conf.update(conf)
    return app.connection_for_write(transport_options={"confirm_publish": True})


@pytest.mark.parametrize(
    "deployment", [SecuredRedis, TlsRedis, SocketRedis, pytest.param(Sentinels, marks=pytest.mark.slow)]
)
def test_celery_accepts_the_conf(deployment):
    with deployment() as broker, connect(broker.conf) as connection, connection.SimpleQueue("q") as queue:
        queue.put("hello")
        message = queue.get_nowait()
        message.ack()
        assert message.payload == "hello"


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_rabbitmq_stays_on_loopback_fills_up_restarts_and_leaves_nothing():
    before = set(psutil.Process().children(recursive=True))
    with RabbitMQ() as broker:
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = [each for process in started if process.is_running() for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} <= {"127.0.0.1", "::1"}
        assert "beam" in psutil.Process(broker.pid).name()
        with connect(broker.conf) as connection:
            connection.SimpleQueue("q").put("kept")
        with broker.memory_alarm():
            assert "memory" in broker.ctl("eval", "rabbit_alarm:get_alarms().")
        broker.freeze()
        broker.stop()
        broker.start()
        with connect(broker.conf) as connection:
            assert connection.SimpleQueue("q").get(timeout=30).payload == "kept"
        started |= set(psutil.Process().children(recursive=True)) - before
    _, alive = psutil.wait_procs(started, timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
