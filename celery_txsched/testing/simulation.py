"""What a test's ``txsched`` is: the real store, beat pass and guard, on a clock that the test moves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from celery import Celery, current_app

from celery_txsched.beat.loop import Beat
from celery_txsched.beat.scheduler import code_of
from celery_txsched.cadences.times import as_duration, as_instant
from celery_txsched.celery_compat import import_task_modules, unproxied
from celery_txsched.client.schedules import Schedules
from celery_txsched.errors import InvalidSchedule, TxSchedError
from celery_txsched.service.search import Search
from celery_txsched.signals import schedule_failing, schedule_recovered
from celery_txsched.store import outages
from celery_txsched.store.clock import Clock
from celery_txsched.store.deadlines import next_deadline
from celery_txsched.store.location import erase, load_settings
from celery_txsched.store.registry import each_call_inside, redirected
from celery_txsched.store.store import Store
from celery_txsched.testing.isolation import Worker, isolated, never_eager
from celery_txsched.testing.patterns import PatternPublisher
from celery_txsched.testing.runs import RecordedRun, RecordingStore, RunLog
from celery_txsched.testing.stretch import Stretches

MEMORY_URL = "memory://txsched-simulation"
_MAX_STEPS_AT_ONE_TIME = 5000


@contextmanager
def simulating(url: str) -> Iterator[Simulation]:
    """``url`` is a database of our own, in memory or in Redis: it is emptied."""
    erase(url)
    simulation = Simulation(url)
    with (
        isolated(lambda: simulation.now, simulation._worker.receive),
        redirected(simulation._store_for),
        each_call_inside(simulation._stretches.ended),
    ):
        try:
            yield simulation
        finally:
            simulation._close()


class Simulation:
    """One beat and one worker for Celery's current app. They work only inside `advance`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._clock = Clock()
        self._clock.set_to = datetime.now(timezone.utc).replace(microsecond=0)
        self._worker = Worker(lambda: self.now)
        self._log = RunLog()
        self._stores: dict[Celery, RecordingStore] = {}
        self._running: tuple[Celery, Beat] | None = None
        self._is_working = False
        self._stretches = Stretches(self._worker, lambda: self.now)
        self._publisher: PatternPublisher

    @property
    def schedules(self) -> Schedules:
        """The current app's schedules, those declared in its code included."""
        return Schedules(self._deploy()[0])

    @property
    def runs(self) -> list[RecordedRun]:
        """Every run so far, of every schedule and tenant, oldest first."""
        with self._stretches.ended():
            return self._log.runs()

    @property
    def now(self) -> datetime:
        """The time. Assign it first of all to choose the start; or later, to skip ahead as if everything were down."""
        assert self._clock.set_to is not None
        return self._clock.set_to

    @now.setter
    def now(self, moment: datetime | str) -> None:
        moment = as_instant(moment, "txsched.now")
        if moment < self.now and any(map(_has_schedules, self._stores.values())):
            raise InvalidSchedule(
                f"txsched.now can't go back from {self.now} to {moment}, as schedules are stored already. "
                "Assign it before anything else in the test."
            )
        self._clock.set_to = moment

    def advance(self, duration: timedelta | float) -> None:
        """Let time pass, stopping to run whatever falls due, up to and including the last instant."""
        end = self.now + as_duration(duration, "duration", allow_zero=True)
        if self._is_working:
            raise TxSchedError("A task or a receiver called txsched.advance(). Call it from the test alone.")
        app, beat = self._deploy()
        with self._working(), never_eager():
            self._run_until(end, app, beat)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """The app's code may be called in here, and must not start beat's work over again."""
        self._is_working = True
        try:
            yield
        finally:
            self._is_working = False

    def _close(self) -> None:
        if self._running is not None:
            self._running[1].close()
        for store in self._stores.values():
            store.close()

    def _run_until(self, end: datetime, app: Celery, beat: Beat) -> None:
        store = self._stores[app]
        store.purgeable_from.clear()  # The clock may have been set back.
        self._publisher.forget()
        # One heartbeat for the whole advance, which `why` would otherwise call an outage.
        outages.note_heartbeat(store, self.now, end)
        while beat.walk():
            pass
        while True:
            due, other_work = self._finish_moment(app, store, beat)
            moment = min(filter(None, (due, other_work)), default=None)
            if moment is None or moment > end:
                break
            until = min([end, other_work or end, *store.purgeable_from.values()])
            # On a private Redis, every run goes the whole way.
            if not (store.settings.is_in_memory and self._stretches.play(store, beat, [app, *self._stores], until)):
                self._move_to(moment, store, beat)
        self._move_to(max(end, self.now), store, beat)
        beat.keep_house()

    def _finish_moment(self, app: Celery, store: RecordingStore, beat: Beat) -> tuple[datetime | None, datetime | None]:
        """Do all that is due now. Returns when a record is next due, and when there is work of another kind."""
        due, is_watched = None, False
        for step in range(_MAX_STEPS_AT_ONE_TIME):
            # Workers go first: a retry that ends its run at the very time of the next slot does not overlap it.
            if (start := self._worker.next_start) is not None and start <= self.now:
                self._worker.work([app, *self._stores])
                is_watched = False
            elif step == 0 or ((due := store.next_due()) is not None and due <= self.now):
                for partition in store.namespace.partitions():
                    beat.fire(partition)
                is_watched = False
            elif not is_watched and (store.has_deadlines or _has_receivers(app)):
                beat.watch(self.now)
                is_watched = True
            else:
                deadline = next_deadline(store, self.now) if store.has_deadlines else None
                return due, min(filter(None, (start, deadline)), default=None)
        raise TxSchedError(
            f"The clock is stuck at {self.now}: after {_MAX_STEPS_AT_ONE_TIME:,} rounds there is still work "
            f"due at once, most recently {self._worker.last_task!r}. Give its Next, retry or is_due() a wait."
        )

    def _move_to(self, moment: datetime, store: RecordingStore, beat: Beat) -> None:
        self._clock.set_to = moment
        if moment >= min(store.purgeable_from.values(), default=moment):
            while beat.purge():
                pass

    def _store_for(self, app: Celery) -> Store:
        if app not in self._stores:
            # The private Redis has no replica and no disk to wait for.
            settings = replace(load_settings(app, url=self._url), durability="memory")
            self._stores[app] = RecordingStore(settings, self._clock, self._log)
            if app is unproxied(current_app):
                self._deploy()
        return self._stores[app]

    def _deploy(self) -> tuple[Celery, Beat]:
        """Start the current app's beat if need be, and reconcile what its code declares by now."""
        if self._running is not None and self._is_working:
            return self._running
        app = unproxied(current_app)
        store = self._store_for(app)
        if self._running is not None and self._running[0] is app:
            self._running[1].declare(code_of(app))
        else:
            if self._running is not None:
                self._running[1].close()
                self._running = None
            import_task_modules(app)
            app.finalize()
            self._publisher = PatternPublisher(app, self._worker, self._stretches.patterns)
            self._running = app, Beat(app, store, code_of(app), self._publisher, "beat@txsched", in_threads=False)
        with self._working():
            self._running[1].keep_house()
        return self._running


def _has_schedules(store: Store) -> bool:
    return any(Search(all_tenants=True).ids(store))


def _has_receivers(app: Celery) -> bool:
    return any(signal.receivers and signal.has_listeners(app) for signal in (schedule_failing, schedule_recovered))
