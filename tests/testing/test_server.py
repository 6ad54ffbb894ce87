import socket

import psutil
import pytest

from celery_txsched.errors import SettingsError, StoreUnavailable
from celery_txsched.testing import server as server_module
from celery_txsched.testing.server import RedisServer
from tests.support.deployments import PlainRedis


def test_it_listens_on_loopback_and_leaves_nothing_behind():
    with RedisServer() as server:
        pid, directory = server.pid, server.directory
        assert [tuple(each.laddr) for each in psutil.Process(pid).net_connections()] == [("127.0.0.1", server.port)]
    assert not psutil.pid_exists(pid) and not directory.exists()


def test_port_and_files_outlive_a_restart_and_a_kill():
    with PlainRedis("--appendonly", "yes", "--appendfsync", "always") as server:
        port, pid = server.port, server.pid
        server.call("SET", "a", "1")
        server.restart()
        server.kill()
        server.start()
        assert (server.port, server.call("GET", "a")) == (port, b"1")
        assert server.pid != pid


def test_a_lost_race_for_the_port_picks_another(monkeypatch):
    free_port = server_module.free_port
    with socket.create_server(("127.0.0.1", 0)) as rival:
        taken = [rival.getsockname()[1]]
        monkeypatch.setattr(server_module, "free_port", lambda: taken.pop() if taken else free_port())
        with PlainRedis() as server:
            assert not taken and server.call("PING") == b"PONG"


def test_no_server_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SettingsError, match="redis-server or valkey-server"):
        RedisServer().start()


def test_a_bad_argument_shows_the_log():
    with pytest.raises(StoreUnavailable, match="no-such-option"), RedisServer("--no-such-option", "1"):
        pass
