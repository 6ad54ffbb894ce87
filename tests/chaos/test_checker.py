"""The checker, on ledgers written for it: it accepts only the excuses that it should."""

import pytest

from tests.chaos.checker import check
from tests.chaos.evidence import CLOCK_STEP, Evidence, Line
from tests.chaos.pulses import longest_stall
from tests.chaos.soak import judge
from tests.chaos.totals import count_messages, messages_per_run, table

LEASE = 4


def call(action, answer, at, **details):
    return {"event": "call", "name": "a", "action": action, "answer": answer, "began": at - 0.1, "at": at} | details


def once(answer="created", at=1, version=0, on_crash="abandon", retries_once=False):
    return call("once", answer, at, version=version, due=10, on_crash=on_crash, retries_once=retries_once)


def recurring(overlap="allow"):
    return call("recurring", "created", 1, first=10, period=10, count=3, overlap=overlap, on_crash="abandon")


def delay(retries_once=False):
    return call("delay", "created", 1, period=2, count=2, seconds=1, on_crash="abandon", retries_once=retries_once)


def dormant(overlap="allow"):
    return call("dormant", "created", 1, overlap=overlap, on_crash="abandon", retries_once=False)


def trigger(at, answer="queued"):
    return call("trigger", answer, at, key=f"key{at}")


def pulse(goes_on=True, at=40):
    return {"event": "pulse", "name": "a", "goes_on": goes_on, "at": at}


def step(direction, at):
    return fault(f"step clock {direction}", at, None, "store")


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
GRACE = {"grace": 2}
HALVED = recurring() | {"answer": "rescheduled", "began": 12, "at": 13, "stride": 2}
RESTORED = recurring() | {"answer": "rescheduled", "began": 14, "at": 15, "stride": 1}
SKIPPED = line("skipped", finished=11, due=11)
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
    "missed": ([once() | GRACE], [line("missed", finished=12.1)], None),
    "missed within its grace": ([once() | GRACE], [line("missed", finished=11)], "lost"),
    "missed without a grace": ([once()], [line("missed")], "lost"),
    "a start past its grace": ([once() | GRACE, start(13)], [line("succeeded", 12.5)], "past grace"),
    "the guard within its grace": ([once() | GRACE, start(13)], [line("succeeded", 11.5)], None),
    "a missed slot": ([recurring() | GRACE, *slots(20, 30)], [line("missed")], None),
    "a slot missed too soon": ([recurring() | GRACE, *slots(20, 30)], [line("missed", finished=11)], "lost"),
    "a slot past its grace": ([recurring() | GRACE, start(13), *slots(20, 30)], [], "past grace"),
    "a longer period": ([recurring(), HALVED, *slots(10, 30)], [], None),
    "a longer period in vain": ([recurring(), HALVED, *slots(10, 20, 30)], [], "after cancel"),
    "a hole in the longer period": ([recurring(), HALVED, *slots(10)], [], "lost"),
    "the shorter period again in vain": ([recurring(), HALVED, RESTORED, *slots(10, 30)], [], "lost"),
    "a delay": ([delay(), *slots(10, 13.1)], [], None),
    "a delay from the start of a run": ([delay(), *slots(10, 12)], [], "early"),
    "a delay after a run that the clock's return brought forward": (
        [delay(), step("back", 5.5), start(7) | {"worker": "worker1"}, fault("kill child", 9.5), *slots(10.5)],
        [],
        None,
    ),
    "a delay that stops": ([delay(), *slots(10)], [], "lost"),
    "a delay that goes on": ([delay(), *slots(10, 14, 18)], [], "doubled"),
    "a delay's run twice": ([delay(), *slots(10, 14, 14)], [], "doubled"),
    "a delay's retry is missing": ([delay(True), *slots(10, 14), start(10.2, retries=1)], [], "lost"),
    "a trigger": ([dormant(), trigger(10), *slots(10)], [], None),
    "a trigger in vain": ([dormant(), trigger(10)], [], "lost"),
    "a trigger's run twice": ([dormant(), trigger(10), *slots(10, 10)], [], "doubled"),
    "a run that nobody triggered": ([dormant(), trigger(10), *slots(10, 11)], [], "doubled"),
    "a trigger without an answer": ([dormant(), trigger(9, "unknown"), trigger(10), *slots(9, 10)], [], None),
    "a skipped trigger": ([dormant("skip"), trigger(11, "skipped")], [line("succeeded", 10), SKIPPED], None),
    "a trigger skipped for no run": ([dormant("skip"), trigger(11, "skipped")], [SKIPPED], "lost"),
    "fired by a clock that is ahead": ([once(), step("ahead", 5), start(5.5, fired=5.4 + CLOCK_STEP)], [], None),
    "early by a clock that is behind": ([once(), step("back", 5), start(5.5)], [], "early"),
    "early before the step": ([once(), step("ahead", 7), start(5.5)], [], "early"),
    "a step excuses no one-shot": ([once(), step("ahead", 5)], [], "lost"),
    "a step excuses no double": ([once(), step("ahead", 5), start(5.5), start()], [], "doubled"),
    "a slot that the clock passed": ([recurring(), step("ahead", 25), *slots(10, 20)], [], None),
    "a hole before the step": ([recurring(), step("ahead", 25), *slots(10)], [], "lost"),
    "a step back passes no slot": ([recurring(), step("back", 25), *slots(10, 20)], [], "lost"),
    "a pulse": ([pulse(), *slots(10, 11)], [], None),
    "a pulse that stops": ([pulse(goes_on=False), *slots(10, 11)], [], "stopped"),
    "a pulse twice": ([pulse(), *slots(10, 10)], [], "doubled"),
}


@pytest.mark.parametrize(("entries", "history", "violation"), CASES.values(), ids=CASES)
def test_the_verdict(entries, history, violation):
    counts = check(Evidence(entries, lambda name: history, LEASE)).counts
    assert {kind: count for kind, count in counts.items() if count} == ({violation: 1} if violation else {})


def test_a_stall_is_counted_from_the_end_of_an_outage():
    entries = [each | {"name": "/pulse"} for each in (*slots(10, 11, 20), pulse(at=21))]
    outages = [fault("freeze store", 12, target="store"), fault("freeze broker", 12.5, target="broker")]
    assert longest_stall(Evidence([*entries, *outages, fault("kill worker", 15)], list, LEASE)) == pytest.approx(6.5)


def test_every_message_counts_but_for_celerys_retries():
    def sent(key, is_retry=False, by_worker=False):
        return {"event": "publish", "key": key, "is_retry": is_retry, "by_worker": by_worker}

    dropped, repeated = {"event": "drop", "key": "a"}, {"event": "repeat", "key": "b"}
    entries = [sent("a"), dropped, sent("a"), sent("a"), sent("b"), repeated, sent("b", True, True)]
    messages = count_messages([*entries, sent("b", by_worker=True)])
    assert messages_per_run(messages) == (2.5, 2)

    piece = {"store": "single", "timeouts": "short", "fates": {"ran": 600}, "faults": {}, "messages": messages}
    pieces = [piece | {"violations": {"lost": n}, "longest_stall": n} for n in (2, 1)]
    rows = dict(row.strip("| ").split(" | ") for row in table(pieces).splitlines()[2:])
    assert (rows["Occurrences"], rows["**Lost**"]) == ("1,200", "3")
    assert rows["**Messages for each run**, in 1,200 occurrences without holds"].startswith("2.500, or 2.000")
    assert rows["Longest stall, with short timeouts"] == "2.0 s"


def test_a_soak_tells_growth_from_warming_up():
    assert judge("beat, MiB", [30] * 10 + [50, 50.2] * 15)[2]
    assert not judge("beat, MiB", [50 + n / 10 for n in range(40)])[2]
    assert judge("store, connections", [9, 10] * 20)[2]
    assert not judge("store, connections", [10] * 30 + [11] * 10)[2]
