"""A beat, a worker and a client on some deployment, and what every deployment must be able to do."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from celery_txsched import Schedules, StoreUnavailable

_SOURCE = """
from celery_txsched import current_occurrence, periodic

@app.task
def job(name):
    record("job", name=name, tenant=current_occurrence().tenant)

@periodic(every=0.5, overlap="allow")
def tick():
    record("tick")
"""
_SHORT_TIMEOUTS = {
    "txsched_claim_timeout": 2,
    "txsched_stale_after": 3,
    "txsched_retry_base": 0.5,
    "txsched_retry_max": 2,
}
_PATIENCE = 90


class Site:
    def __init__(self, project, settings):
        app = project.write_app(_SOURCE, **_SHORT_TIMEOUTS | settings)
        self.project, self.ledger, self.app = project, project.ledger, app
        self.worker, self.beat = app.worker(wait=False), app.beat(wait=False)
        self._client, self._numbers = app.client(), itertools.count()
        self.schedules = Schedules(self._client)
        project.wait_ready()

    def job(self, name):
        return self._client.signature("tasks.job", (name,))

    def check_it_works(self):
        """New one-shots run once, a cancel holds, and the declared schedule keeps ticking."""
        number, acme = next(self._numbers), self.schedules.tenant("acme")
        name, ticks = f"job:{number}", len(self.ledger.entries("tick"))
        self._place(acme, f"cancelled:{number}", after=3600)
        assert acme.cancel(f"cancelled:{number}") is True
        for view in (self.schedules, acme):
            self._place(view, name, after=0.2)
        self.check_each_ran_once([(None, name), ("acme", name)])
        assert acme.get(f"cancelled:{number}").state == "cancelled"
        self.ledger.wait_for("tick", ticks + 2, timeout=_PATIENCE)
        assert self.beat.running and self.worker.running

    def check_each_ran_once(self, placed):
        """`placed` holds a tenant and an id for each one-shot."""
        for tenant, name in placed:
            view = self.schedules.tenant(tenant)
            self.wait_until(lambda view=view, name=name: view.get(name).state == "finished", f"{name} to finish")
            assert [run.status for run in view.history(name)] == ["succeeded"], view.history(name)
        starts = Counter((entry["tenant"], entry["name"]) for entry in self.ledger.entries("job"))
        assert {each: starts[each] for each in placed} == dict.fromkeys(placed, 1)

    def supervise_worker_until_it_reconnects(self):
        """Celery 5.7's worker sometimes exits on losing a Redis broker, through an error in kombu."""
        worker = self.worker
        self.wait_until(
            lambda: not worker.running or worker.logs().count("Connected to") > 1, "the worker to reconnect"
        )
        if not worker.running:
            assert "object has no attribute 'hostname'" in worker.logs(), worker.report()
            worker.start()

    def wait_until(self, condition, what):
        return self.project.wait_until(condition, what, timeout=_PATIENCE)

    @contextmanager
    def under_load(self, tenants=(None,)):
        """One-shots are placed throughout the block, which gets the growing list of them. Each must run once."""
        placed, stop = [], threading.Event()

        def place():
            for tenant in itertools.cycle(tenants):
                if stop.wait(0.02):
                    return
                view, name = self.schedules.tenant(tenant), f"load:{next(self._numbers)}"
                self._place(view, name, after=0.1)
                placed.append((tenant, name))

        def await_more():
            wanted = len(placed) + max(len(tenants), 20)
            self.wait_until(lambda: placing.done() or len(placed) >= wanted, "more one-shots to be placed")

        with ThreadPoolExecutor(1) as threads:
            placing = threads.submit(place)
            try:
                await_more()
                yield placed
                await_more()
            finally:
                stop.set()
            placing.result()
        self.check_each_ran_once(placed)

    def _place(self, view, name, after):
        def attempt():
            with suppress(StoreUnavailable):
                # An earlier try may have been stored.
                return view.once(name, self.job(name), after=after, if_pending="keep")

        self.wait_until(attempt, "Redis to store a change")
