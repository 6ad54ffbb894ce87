"""A simulation passes quickly over runs that repeat. No test may be able to tell."""

import logging
import random
import re
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from threading import Event, Thread
from unittest.mock import patch

import pytest
from celery import signals
from celery.beat import BeatLazyFunc
from kombu import Producer

from celery_txsched import CancelPeriodic, Next, Schedules, current_occurrence
from celery_txsched.store.redis.link import Link
from celery_txsched.testing.simulation import MEMORY_URL, simulating
from celery_txsched.testing.stretch import Stretches
from tests.support.apps import fresh_app

START = "2027-03-28T00:00:00Z"
CADENCES = [{"every": 60}, {"every": 60}, {"every": 90}, {"delay": 45}, {"cron": "*/2 * * * *"}, {"every": 1800}]
POLICIES = [
    *[{}] * 6,
    {"jitter": 20},
    {"grace": 30},
    {"max_runs": 17},
    {"on_crash": "rerun"},
    {"continue_on_error": False},
    {"delay_after_error": 200},
    {"end_at": "2027-03-28T00:40:00Z"},
    {"expect_success_within": 400},
    {"limit": "vendor"},
]
OPTIONS = [
    *[{}] * 6,
    {"queue": "other"},
    {"headers": {"own": 1}},
    {"headers": {"own": [1]}},
    {"priority": 3},
    {"expires": 500},
    {"compression": "gzip"},
    {"serializer": "pickle"},
]


def idle(): ...


def scenario(seed):
    """All that the tasks and the test see of an hour and a half, in which one run in 25 does something unusual."""
    chance, seen, tags = random.Random(seed), [], []
    with fresh_app() as app, simulating(MEMORY_URL) as txsched:
        app.conf.update(txsched_partitions=chance.choice([1, 3]), txsched_retention=chance.choice([600, 86400]))
        app.conf.update(txsched_max_inflight=chance.choice([2, 200, 200]), txsched_limits={"vendor": {"at_once": 1}})
        app.conf.accept_content = ["json", "pickle"]
        txsched.now = START
        handles = [txsched.schedules, *map(txsched.schedules.tenant, ["acme", "zenith"])]
        placed = {f"s{n}": chance.choice(handles) for n in range(chance.randint(1, 5))}

        @app.task(name="child")
        def child():
            seen.append(("child", txsched.now))

        def fail():
            raise ValueError("It broke.")

        def cancel():
            raise CancelPeriodic

        def read_in_thread(name):
            thread = Thread(target=lambda: seen.append(placed[name].get(name)))
            thread.start()
            thread.join()

        @app.task(name="job", bind=True)
        def job(task, items):
            tags.append(task.request.properties["delivery_tag"])
            request = {
                name: each for name, each in vars(task.request).items() if name not in ("properties", "reply_to")
            }
            seen.append((txsched.now, list(items), current_occurrence(), repr(request), len(set(tags))))
            for each in (items, task.request.headers.get("own")):
                if isinstance(each, list):
                    each.append("The next run must not see this.")
            name, own = chance.choice(sorted(placed)), Schedules(app)
            unusual = [
                *[fail, lambda: task.retry(countdown=100), lambda: Next(after=130), lambda: Next(args=[[1]])] * 2,
                *[child.delay, lambda: child.apply_async(countdown=150), lambda: seen.append(txsched.runs[-3:])] * 2,
                lambda: own.once("one-shot", child, after=chance.choice([0, 200])),
                lambda: own.hold(until=txsched.now + timedelta(seconds=170)),
                lambda: own.get(name) and own.pause(name, until=txsched.now + timedelta(seconds=300)),
                lambda: seen.append(own.get(name)),
                lambda: read_in_thread(name),
                object,
                cancel,
            ]
            result = chance.choice(unusual)() if chance.random() < 0.04 else len(seen)
            return result if isinstance(result, int | Next) or type(result) is object else None

        for name, handle in placed.items():
            call = job.s([name, Decimal(1)] if chance.random() < 0.3 else [name]).set(**chance.choice(OPTIONS))
            handle.recurring(name, call, **chance.choice(CADENCES), **chance.choice(POLICIES))
        for seconds in (2700, 1, 2699):
            txsched.advance(seconds)
            seen.append(
                [(handle.get(name), handle.get(name) and handle.history(name)) for name, handle in placed.items()]
            )
        seen += [(run, app.AsyncResult(run.key).state, app.AsyncResult(run.key).date_done) for run in txsched.runs]
        store = txsched._stores[app]
        for partition in store.namespace.partitions():
            (counts,) = store.link.send(partition.prefix, (b"HGETALL", partition.counts))
            indexes = partition.due, partition.settled, partition.labels, partition.delivered
            seen.append(sorted(zip(counts[::2], counts[1::2], strict=True)))
            seen += store.link.send(partition.prefix, *((b"ZRANGE", key, 0, -1, b"WITHSCORES") for key in indexes))
    return seen


def as_lines(seen):
    """What is random gets a number, in the order that it is met."""
    numbers = {}
    random_parts = (
        r"""[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|generation='[^']*'|revision=\d+|0x\w+|\d,"[\w-]{8,}","""
    )
    return [
        re.sub(random_parts, lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", repr(each))
        for each in seen
    ]


@pytest.fixture
def commands(monkeypatch):
    counts, send = Counter(), Link.send

    def counting(*arguments):
        counts["sent"] += 1
        return send(*arguments)

    monkeypatch.setattr(Link, "send", counting)
    return counts


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 60))])
def test_it_gives_what_the_whole_way_gives(seed, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "celery_txsched")

    def lines():
        caplog.clear()
        seen = scenario(seed)
        return as_lines(seen + [each.getMessage() for each in caplog.records if each.name == "celery_txsched"])

    quickly = lines()
    monkeypatch.setattr(Stretches, "play", lambda *_: False)
    for quick, whole in zip(quickly, lines(), strict=True):
        assert quick == whole


def test_a_worker_has_its_turn_between_two_passes(app, txsched):
    app.conf.txsched_max_inflight, statuses = 2, []

    @app.task
    def job():
        if txsched.now.minute == 3:
            statuses.append([run.status for run in txsched.runs if run.due_at == txsched.now])

    txsched.now = START
    for name in "abc":
        txsched.schedules.recurring(name, job, every=60)
    txsched.advance(600)
    assert statuses[0] == ["running", "queued"]


def test_a_rate_holds_however_often_a_run_repeats(app, txsched):
    app.conf.txsched_limits, txsched.now = {"vendor": {"rate": "3/h"}}, START
    txsched.schedules.recurring("a", app.task(idle), every=60, limit="vendor")
    txsched.advance(1800)
    assert [run.status for run in txsched.runs].count("succeeded") == 3


def test_a_silence_that_successes_put_off_does_not_begin(app, txsched):
    txsched.schedules.recurring("a", app.task(idle), every=60, expect_success_within=90)
    txsched.advance(1790)
    assert not list(txsched.schedules.find(failing=True))


def test_a_countdown_ends_among_the_repeats(app, txsched):
    txsched.now, times = START, []

    @app.task
    def job(is_child=False):
        times.append(txsched.now.strftime("%M:%S"))
        if txsched.now.minute == 2 and not is_child:
            job.apply_async([True], countdown=90)

    txsched.schedules.recurring("a", job, every=60)
    txsched.advance(360)
    assert times == ["01:00", "02:00", "03:00", "03:30", "04:00", "05:00", "06:00"]


def test_a_settled_schedule_is_purged_among_the_repeats(app, txsched):
    app.conf.txsched_retention, txsched.now, found = 300, START, []

    @app.task
    def job():
        if txsched.now.minute == 8:
            found.append(txsched.schedules.get("spent"))

    txsched.schedules.once("spent", app.task(idle), after=0)
    txsched.schedules.recurring("a", job, every=60)
    txsched.advance(600)
    assert found == [None]


def test_runs_that_repeat_leave_the_store_alone(app, commands):
    with simulating(MEMORY_URL) as txsched:
        job = app.task(idle)
        for name, every in (("a", 60), ("b", 60), ("c", 3600)):
            txsched.schedules.recurring(name, job, every=every)
        txsched.advance(timedelta(hours=10))
        assert Counter(run.status for run in txsched.runs) == {"succeeded": 1210}
        assert txsched.schedules.get("a").run_count == 600
    assert commands["sent"] < 1210 / 4


@pytest.mark.parametrize("signal", [signals.before_task_publish, signals.after_task_publish])
def test_a_receiver_hears_of_every_message(app, txsched, signal):
    heard = []

    def receiver(**_):
        heard.append(txsched.now)

    @app.task
    def job():
        if len(heard) == 0 and txsched.now.minute == 3:
            signal.connect(receiver)

    # This sweeps out other tests' dead receivers. Before Celery 5.7, an app hears of none that connects after a sweep.
    signal.disconnect(receiver)
    txsched.now = START
    txsched.schedules.recurring("a", job, every=60)
    try:
        txsched.advance(600)
    finally:
        signal.disconnect(receiver)
    assert [each.minute for each in heard] == [4, 5, 6, 7, 8, 9, 10]


def test_a_spy_on_kombu_sees_every_message(app, txsched):
    txsched.schedules.recurring("a", app.task(idle), every=60)
    with patch.object(Producer, "publish", autospec=True, side_effect=Producer.publish) as spy:
        txsched.advance(300)
    assert spy.call_count == 5


@pytest.mark.parametrize("name", ["apply_async", "send_task"])
def test_a_mock_that_begins_between_two_advances_is_called(app, txsched, name):
    job = app.tasks[app.task(idle).name]
    txsched.schedules.recurring("a", job, every=60)
    txsched.advance(300)
    owner = job if name == "apply_async" else app
    with patch.object(owner, name, wraps=getattr(owner, name)) as spy:
        txsched.advance(300)
    assert spy.call_count == 5


def test_a_cancel_from_a_thread_is_not_undone_by_a_stretch_that_is_beginning(app, monkeypatch):
    read, asked = Stretches._if_repeating, Event()

    def cancel():
        asked.set()
        answers.append(schedules.cancel("a"))

    def read_then_let_the_thread_in(*arguments):
        found = read(*arguments)
        if not asked.is_set():
            thread.start()
            asked.wait()
            thread.join(0.2)  # It can finish only if nothing makes it wait.
        return found

    with simulating(MEMORY_URL) as txsched:
        thread, answers, schedules = Thread(target=cancel), [], txsched.schedules
        schedules.recurring("a", app.task(idle), every=60)
        monkeypatch.setattr(Stretches, "_if_repeating", read_then_let_the_thread_in)
        txsched.advance(600)
        thread.join()
        assert (answers, schedules.get("a").state) == ([True], "cancelled")


def test_a_router_is_asked_about_every_message(app, txsched):
    app.conf.task_routes = [lambda *_, **__: {"queue": f"minute-{txsched.now.minute}"}]
    txsched.now, queues = START, []

    @app.task(bind=True)
    def job(task):
        queues.append(task.request.delivery_info["routing_key"])

    txsched.schedules.recurring("a", job, every=60)
    txsched.advance(300)
    assert queues == [f"minute-{n}" for n in range(1, 6)]


def test_a_lazy_argument_is_worked_out_for_every_run(app, txsched):
    numbers, got = iter(range(9)), []

    @app.task(name="job")
    def job(number):
        got.append(number)

    app.conf.beat_schedule = {"a": {"task": "job", "schedule": 60, "args": [BeatLazyFunc(lambda: next(numbers))]}}
    txsched.advance(300)
    assert got == [0, 1, 2, 3, 4]


def test_runs_are_stored_when_a_task_stops_the_test(app, txsched):
    @app.task
    def job():
        if txsched.now.minute == 5:
            pytest.fail("Stop.")

    txsched.now = START
    txsched.schedules.recurring("a", job, every=60)
    with pytest.raises(pytest.fail.Exception):
        txsched.advance(600)
    assert [run.status for run in txsched.schedules.history("a")] == ["running"] + ["succeeded"] * 4
