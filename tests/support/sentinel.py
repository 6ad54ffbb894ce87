"""A primary, its replica and three Sentinels."""

from contextlib import ExitStack

from tests.support.redis_alone import PlainRedis, settle

NAME = "store"
PASSWORD = "data-secret"
SENTINEL_PASSWORD = "sentinel-secret"


class _Node(PlainRedis):
    def __init__(self, *extra_args, executable):
        access = ["--requirepass", PASSWORD, "--masterauth", PASSWORD]
        super().__init__(*access, "--repl-diskless-sync-delay", "0", *extra_args, executable=executable)

    def _access(self):
        return {"password": PASSWORD}


class _Sentinel(PlainRedis):
    def __init__(self, primary_port, down_after, executable):
        super().__init__(executable=executable)
        self._config = self.directory / "sentinel.conf"
        self._config.write_text(
            f"requirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor {NAME} 127.0.0.1 {primary_port} 2\n"
            f"sentinel auth-pass {NAME} {PASSWORD}\n"
            f"sentinel down-after-milliseconds {NAME} {int(down_after * 1000)}\n"
            f"sentinel failover-timeout {NAME} 4000\n"
        )

    def _arguments(self):
        return [str(self._config), "--sentinel", "--port", str(self.port), "--bind", "127.0.0.1"]

    def _access(self):
        return {"password": SENTINEL_PASSWORD}

    def primary_port(self):
        return int(self.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME)[1])

    def knows_everyone(self):
        return len(self.call("SENTINEL", "SENTINELS", NAME)) == 2 and self.call("SENTINEL", "REPLICAS", NAME)


class Sentinels:
    """``.primary`` and ``.replica`` swap at each failover. ``extra_args`` go to both."""

    def __init__(self, *extra_args, down_after=2.0, executable=None):
        self._extra_args, self._down_after, self._executable = extra_args, down_after, executable

    def __enter__(self):
        with ExitStack() as stack:
            self.primary, self.replica = (
                stack.enter_context(_Node(*self._extra_args, executable=self._executable)) for _ in range(2)
            )
            self._attach_replica()
            self.sentinels = [
                stack.enter_context(_Sentinel(self.primary.port, self._down_after, self._executable)) for _ in range(3)
            ]
            settle(lambda: all(each.knows_everyone() for each in self.sentinels), "the Sentinels to meet")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    @property
    def url(self):
        return ";".join(f"sentinel://:{PASSWORD}@127.0.0.1:{each.port}/0" for each in self.sentinels)

    @property
    def conf(self):
        options = {"master_name": NAME, "sentinel_kwargs": {"password": SENTINEL_PASSWORD}}
        return {"broker_url": self.url, "broker_transport_options": options}

    def failover(self):
        """A planned failover. As in production, the old primary takes writes for some seconds more."""
        settle(lambda: self.sentinels[0].call("SENTINEL", "FAILOVER", NAME), "a replica fit for promotion")
        self._await_promotion()

    def kill_primary(self):
        """Kill the primary, and return when the Sentinels have promoted the replica."""
        self.primary.kill()
        self._await_promotion()

    def rejoin(self):
        """Make the former primary, dead or alive, a replica in sync, ready for the next failover."""
        self.replica.start()
        self._attach_replica()

    def _attach_replica(self):
        self.replica.call("REPLICAOF", "127.0.0.1", self.primary.port)
        settle(lambda: self.replica.info("replication").get("master_link_status") == "up", "the first sync")
        # The primary streams to a new replica only after that replica's first acknowledgement.
        with self.primary.client(single_connection_client=True) as client:
            settle(lambda: client.publish("sync", "") is not None and client.wait(1, 200), "replication")

    def _await_promotion(self):
        promoted = self.replica.port
        settle(lambda: all(each.primary_port() == promoted for each in self.sentinels), "the failover")
        self.primary, self.replica = self.replica, self.primary
