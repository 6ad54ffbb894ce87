"""The same work on a small store and on a huge one."""

import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import psutil

from benchmarks.app import make_app, schedule_id
from benchmarks.checks import InvalidRun, check_sent_once
from benchmarks.contenders import TXSCHED, accounts, place_in_txsched
from benchmarks.measuring import A_MONTH, Figures, medians, seconds_for, sleep_until
from benchmarks.rig import Rig
from benchmarks.sections.commands import longest_commands
from benchmarks.sizes import Sizes
from celery_txsched import Schedules

PASS = 200
_FILLERS = 2


def scale(sizes: Sizes) -> dict[str, Any]:
    with Rig(TXSCHED) as few, Rig(TXSCHED) as many:
        stores = {"few": (few, sizes.few_stored), "many": (many, sizes.many_stored)}
        figures: dict[str, Any] = {
            key: medians(f"Storing {size:,}", 1, partial(_fill, rig, size)) for key, (rig, size) in stores.items()
        }
        for key, (rig, size) in stores.items():
            figures[key] |= medians(f"Starting beat beside {size:,}", sizes.repeats, partial(_start_up, rig))
            figures[key] |= medians(f"Passes beside {size:,}", 1, partial(_passes, rig, size, sizes.passes))
            rig.stop()
        # The two take turns, so that a change in the machine's speed meets both.
        reads = [{key: _reads(rig, size) for key, (rig, size) in stores.items()} for _ in range(sizes.passes)]
        for key in stores:
            figures[key] |= {name: median(turn[key][name] for turn in reads) for name in reads[0][key]}
        return figures | {"commands": longest_commands(many, sizes)}


def _fill(rig: Rig, size: int) -> Figures:
    rig.place({0: time.time() + A_MONTH}, "one-shot")
    memory, keys = rig.redis_memory(), rig.redis.dbsize()
    with ProcessPoolExecutor(_FILLERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_fill_share, rig.settings), [accounts(size)[n::_FILLERS] for n in range(_FILLERS)]))
    if (stored := rig.redis.dbsize() - keys) < size:
        raise InvalidRun(f"Only {stored:,} of {size:,} schedules were stored.")
    return {"size": size, "bytes": (rig.redis_memory() - memory) / size}


def _fill_share(settings: dict[str, Any], share: range) -> None:
    start = time.time() + A_MONTH
    place_in_txsched(make_app(settings), ((account, start + account) for account in share))


def _start_up(rig: Rig) -> Figures:
    rig.stop()
    seconds = seconds_for(rig.start_beats)
    time.sleep(0.1)
    return {"start_ms": seconds * 1000}


def _passes(rig: Rig, stored: int, count: int) -> Figures:
    batch, schedules, times, redis_cpu = accounts(PASS, skip=stored), Schedules(rig.app), [], []
    for _ in range(count):
        due = round(time.time() + 0.1, 3)
        rig.place(dict.fromkeys(batch, due), "one-shot")
        before = rig.redis_cpu()
        sleep_until(due)
        times.append(rig.wait_for(lambda: rig.queue.depth() >= PASS, "a pass", period=0.001) - due)
        time.sleep(0.05)
        redis_cpu.append(rig.redis_cpu() - before)
        check_sent_once(batch, rig.queue.drain())
        for account in batch:
            schedules.delete(schedule_id(account))
    memory = psutil.Process(rig.processes[0].pid).memory_info().rss
    return {"pass_ms": median(times) * 1000, "pass_redis_ms": median(redis_cpu) * 1000, "beat_mib": memory / 2**20}


def _reads(rig: Rig, stored: int) -> Figures:
    schedules = Schedules(rig.app)

    def get(account: int) -> None:
        if schedules.get(schedule_id(account)) is None:
            raise InvalidRun(f"{schedule_id(account)} was stored, and is gone.")

    gets = [seconds_for(partial(get, account)) for account in random.sample(accounts(stored), 50)]
    finds = [seconds_for(lambda: next(schedules.find())) for _ in range(5)]
    return {"get_ms": median(gets) * 1000, "find_ms": median(finds) * 1000}
