"""The checker, on ledgers written for it: it accepts only the excuses that it should."""

import pytest

from tests.chaos.checker import check
from tests.chaos.evidence import Evidence, Line
from tests.chaos.soak import judge

LEASE = 4


def call(action, answer, at, **details):
    return {"event": "call", "name": "a", "action": action, "answer": answer, "began": at - 0.1, "at": at} | details


def once(answer="created", at=1, version=0, on_crash="abandon", retries_once=False):
    return call("once", answer, at, version=version, due=10, on_crash=on_crash, retries_once=retries_once)


def recurring(overlap="allow"):
    return call("recurring", "created", 1, first=10, period=10, count=3, overlap=overlap, on_crash="abandon")


def start(at=10.1, version=0, due=10, fired=None, retries=0):
    times = {"at": at, "due": due, "fired": fired or due}
    return {"event": "start", "name": "a", "task_id": f"key{due}", "version": version, "retries": retries} | times


def fault(kind, at, hostname="worker1", target="prefork1"):
    return {"event": "fault", "kind": kind, "hostname": hostname, "target": target, "began": at, "at": at + 1}


def line(status, started=None, finished=15, due=10):
    return Line(f"key{due}", status, due, started, finished, "worker1")


def slots(*dues):
    return [start(due + 0.1, due=due) for due in dues]


LOST = line("lost", 10)
RERUN = [once(on_crash="rerun"), start(), start(16)]
PAUSE = [call("pause", "paused", 15), call("resume", "active", 25)]
CASES = {
    "a one-shot runs": ([once(), start()], [], None),
    "it does not": ([once()], [], "lost"),
    "its history claims success": ([once()], [line("succeeded", 10)], "lost"),
    "its history claims a withdrawal": ([once()], [line("withdrawn")], "lost"),
    "lost on a killed worker": ([once(), fault("kill worker", 11)], [LOST], None),
    "lost on a frozen worker": ([once(), fault("freeze worker", 11)], [LOST], "lost"),
    "lost while another is killed": ([once(), fault("kill worker", 11, "worker2")], [LOST], "lost"),
    "lost before the kill": ([once(), fault("kill worker", 30)], [LOST], "lost"),
    "lost long after a child was killed": ([once(), fault("kill child", 1)], [LOST], "lost"),
    "killed, and never rerun": ([once(on_crash="rerun"), fault("kill worker", 11)], [LOST], "lost"),
    "a retry": ([once(retries_once=True), start(), start(11, retries=1)], [], None),
    "no retry": ([once(retries_once=True), start()], [], "lost"),
    "two starts": ([once(), start(), start(11)], [], "doubled"),
    "a recorded rerun": (RERUN, [LOST, line("succeeded", 16, 17)], None),
    "a second run after a success": (RERUN, [line("succeeded", 10, 11), line("succeeded", 16, 17)], "doubled"),
    "too soon": ([once(), start(9.9)], [], "early"),
    "cancelled": ([once(), call("cancel", True, 5)], [], None),
    "cancelled in vain": ([once(), call("cancel", True, 5), start()], [], "after cancel"),
    "a cancel that said False": ([once(), call("cancel", False, 5)], [], "lost"),
    "a cancel without an answer": ([once(), call("cancel", "unknown", 5), call("cancel", False, 6)], [], None),
    "a replaced version": ([once(), once("rescheduled", 2, 1), start()], [], "after cancel"),
    "a version without an answer": ([once("unknown"), once("spent", 11, 1), start()], [], None),
    "a start while paused": ([once(), *PAUSE, start(20)], [line("succeeded", 20, 21)], "after cancel"),
    "every slot": ([recurring(), *slots(10, 20, 30)], [], None),
    "a hole": ([recurring(), *slots(10, 30)], [], "lost"),
    "no first slot": ([recurring(), *slots(20, 30)], [], "lost"),
    "no last slot": ([recurring(), *slots(10, 20)], [], "lost"),
    "a slot twice": ([recurring(), *slots(10, 20, 20, 30)], [], "doubled"),
    "off the grid": ([recurring(), *slots(10, 20, 25, 30)], [], "doubled"),
    "an early slot": ([recurring(), *slots(10, 20), start(29, due=30)], [], "early"),
    "collapsed": ([recurring(), start(22, fired=21), *slots(30)], [], None),
    "a long queue collapses nothing": ([recurring(), start(22), *slots(30)], [], "lost"),
    "skipped": ([recurring("skip"), *slots(10, 30)], [line("succeeded", 10, 21), line("skipped", due=20)], None),
    "skipped for no run": ([recurring("skip"), *slots(10, 30)], [LOST, line("skipped", due=20)], "lost"),
    "skipped against policy": ([recurring(), *slots(10, 30)], [line("lost", 10, 21), line("skipped", due=20)], "lost"),
    "paused": ([recurring(), *PAUSE, *slots(10, 30)], [], None),
    "never resumed": ([recurring(), *PAUSE, *slots(10)], [], "lost"),
    "a slot after a cancel": ([recurring(), call("cancel", True, 15), *slots(10, 20)], [], "after cancel"),
    "the guard before a cancel": ([recurring(), call("cancel", True, 15), start(16)], [line("succeeded", 14)], None),
}


@pytest.mark.parametrize(("entries", "history", "violation"), CASES.values(), ids=CASES)
def test_the_verdict(entries, history, violation):
    counts = check(Evidence(entries, lambda name: history, LEASE)).counts
    assert {kind: count for kind, count in counts.items() if count} == ({violation: 1} if violation else {})


def test_a_soak_tells_growth_from_warming_up():
    assert judge("beat, MiB", [30] * 10 + [50, 50.2] * 15)[2]
    assert not judge("beat, MiB", [50 + n / 10 for n in range(40)])[2]
    assert judge("store, connections", [9, 10] * 20)[2]
    assert not judge("store, connections", [10] * 30 + [11] * 10)[2]
