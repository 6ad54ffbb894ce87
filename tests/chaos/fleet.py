"""Real beats, workers and clients, each behind proxies of its own, with a Redis as store and one as broker."""

import json
import os
import re
import signal
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from celery_txsched import Schedules
from celery_txsched.store.keys import Partition
from tests.support.deployments import PlainRedis
from tests.support.processes import Process
from tests.support.projects import Project
from tests.support.proxy import Proxy

QUEUE = "celery"
PARTITIONS = 2
CLAIM_TIMEOUT = 1
RUN_LEASE = 4
SHORT_TIMEOUTS = {
    "txsched_partitions": PARTITIONS,
    "txsched_claim_timeout": CLAIM_TIMEOUT,
    "txsched_run_lease": RUN_LEASE,
    "txsched_stale_after": 3,
    "txsched_retry_base": 0.5,
    "txsched_retry_max": 2,
    "txsched_history": 10_000,
}
_POOLS = {"prefork": 4, "threads": 16}
# Every write reaches the kernel before its reply, which is enough to outlive kill -9.
_KEEPS_DATA = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "16mb")


@dataclass
class Node:
    process: Process
    links: dict
    orders: dict = field(default_factory=dict)
    life: int = 0

    @property
    def hostname(self):
        """New with each start, so that a run's history names the very process that had it."""
        return f"{self.process.name}@life{self.life}"

    def start(self, *, wait=True):
        self.life += 1
        if "worker" in self.process.command:
            self.process.command = [part for part in self.process.command if not part.startswith("--hostname")]
            self.process.command.append(f"--hostname={self.hostname}")
        self._write_orders(trap=None)
        self.process.start(wait=wait)

    def order(self, **orders):
        """`skew` sets its clock off by so many seconds. `trap` names a signal to send itself as it next publishes."""
        self._write_orders(**{"trap": None} | orders)
        os.killpg(self.process.pid, signal.SIGURG)

    def _write_orders(self, **orders):
        self.orders |= orders
        draft = self.process.cwd / "orders.draft"
        draft.write_text(json.dumps(self.orders))
        draft.replace(self.process.cwd / "orders.json")


class Fleet:
    """`nodes` are names such as "beat1", "prefork1", "threads1" and "client1". `patch` is added to the app's code."""

    def __init__(self, directory, nodes, *, settings=SHORT_TIMEOUTS, patch=""):
        self._directory, self._names, self._settings = directory, nodes, settings
        self._source = Path(__file__).with_name("app.py").read_text() + patch

    def __enter__(self):
        with ExitStack() as stack:
            self.store = stack.enter_context(PlainRedis(*_KEEPS_DATA))
            self.broker = stack.enter_context(PlainRedis())
            self.project = stack.enter_context(Project(self._directory, **self._settings))
            self.ledger = self.project.ledger
            self.app = self.project.write_app(broker_url=self.broker.url, txsched_url=self.store.url).client()
            self.schedules = Schedules(self.app)
            self.nodes = {name: self._node(name, stack) for name in self._names}
            for node in self.nodes.values():
                node.process.wait_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def backlog(self):
        """How many schedules and messages someone has yet to deal with."""
        due = sum(self.store.call("ZCARD", Partition("txsched", number, "").due) for number in range(PARTITIONS))
        return due + self.broker.call("LLEN", QUEUE)

    def supervise(self, name):
        """Celery's worker can exit over a reset connection to its broker. No one else may exit."""
        node = self.nodes.get(name)
        if node and not node.process.running:
            assert "worker" in node.process.command, f"{name} exited by itself.\n{node.process.report()}"
            reasons = re.findall("Unrecoverable error: (.*)", node.process.logs())
            self.ledger.record("exit", hostname=node.hostname, reason=reasons[-1] if reasons else "no reason given")
            node.start()

    def _node(self, name, stack):
        links = {"store": Proxy(self.store.port), "broker": Proxy(self.broker.port)}
        for link in links.values():
            stack.enter_context(link)
        app = self.project.write_app(
            files={"tasks.py": self._source},
            broker_url=links["broker"].url,
            txsched_url=links["store"].url,
            broker_connection_max_retries=None,
            result_expires=None,  # Or Celery's daily clean-up would always be left to do.
            worker_prefetch_multiplier=16,
        )
        role, celery = name.rstrip("0123456789"), ["-m", "celery", "--app=tasks:app"]
        if role in _POOLS:
            quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
            role, arguments = "worker", [*celery, "worker", f"--pool={role}", f"--concurrency={_POOLS[role]}", *quiet]
        else:
            arguments = [*celery, "beat"] if role == "beat" else ["-m", "tests.chaos.client"]
        process = Process(
            name,
            [sys.executable, *arguments],
            cwd=app.directory,
            log_path=self.project.directory / f"{name}.log",
            env=app.environment(),
            ready_lines=[f"<{role} ready>"],
        )
        stack.callback(process.kill)
        self.project.processes.append(process)
        node = Node(process, links)
        node.start(wait=False)
        return node
