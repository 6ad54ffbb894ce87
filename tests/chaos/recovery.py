"""Time how soon real beats send again after a death or an outage, at the default timeouts."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime, timedelta, timezone

from tests.chaos.faults import spring_trap
from tests.chaos.fleet import QUEUE, Fleet
from tests.support.waiting import wait_until

_BATCH = 100
_OUTAGE = 6
_CLAIM_TIMEOUT = 5


def _queued(fleet):
    return fleet.broker.call("LLEN", QUEUE)


def _place(fleet, delays):
    now = datetime.now(timezone.utc)
    with fleet.schedules.batch() as batch:
        for n, delay in enumerate(delays):
            batch.once(f"job:{n}", fleet.app.signature("tasks.work", ("job", n)), at=now + timedelta(seconds=delay))


def killed_beat(fleet):
    """The first beat claims a whole batch, and dies as it begins to publish."""
    fleet.nodes["beat2"].process.freeze()
    _place(fleet, [1] * _BATCH)
    spring_trap(fleet.nodes["beat1"], "SIGKILL", patience=30)
    fleet.nodes["beat2"].process.thaw()
    wait_until(lambda: _queued(fleet) >= _BATCH, "the batch to go out")
    (death,) = fleet.ledger.entries("trapped")
    yield "Beat killed with a batch in hand, until all of it is out", time.time() - death["at"], _CLAIM_TIMEOUT + 1


def outage(name, how):
    def measure(fleet):
        server = getattr(fleet, name)
        _place(fleet, [n / 20 for n in range(20 * (_OUTAGE + 10))])
        wait_until(lambda: _queued(fleet), "the first message")
        server.freeze() if how == "frozen" else server.kill()
        time.sleep(_OUTAGE)
        server.thaw() if how == "frozen" else server.start()
        back = time.time()
        # A thawed broker still takes what was sent to it before, so the queue alone proves nothing.
        wait_until(lambda: any(each["at"] > back for each in fleet.ledger.entries("publish")), "a new message")
        wait_until(lambda: _queued(fleet), "the broker to have it")
        yield f"The {name} {how} for {_OUTAGE} s, until sending again", time.time() - back, 2
        if name == "broker":
            yield f"The broker {how}, from a refused occurrence's retry time", _latest_retry(fleet), 1

    return measure


def _latest_retry(fleet):
    lateness = []
    for refused in [each for each in fleet.schedules.find(failing=True) if each.retry_at]:
        due, key = refused.retry_at.timestamp(), fleet.schedules.history(refused.id)[0].key

        def resent(due=due, key=key):
            return [each["at"] for each in fleet.ledger.entries("publish", key=key) if each["at"] >= due]

        lateness.append(wait_until(resent, "the retry")[0] - due)
    assert lateness, "The outage refused nothing."
    return max(lateness)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.recovery", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    cases = [killed_beat, *(outage(name, how) for name in ("broker", "store") for how in ("killed", "frozen"))]
    results = defaultdict(list)
    for case in cases * max(parser.parse_args().rounds, 1):
        with (
            tempfile.TemporaryDirectory(prefix="txsched-recovery-") as directory,
            # Only the backoff is shortened, from 30 s.
            Fleet(directory, ["beat1", "beat2"], settings={"txsched_retry_base": 12}) as fleet,
        ):
            for what, seconds, limit in case(fleet):
                results[what, limit].append(seconds)
    print("| Case | Median | Worst | Limit |\n|---|---|---|---|")
    for (what, limit), times in results.items():
        print(f"| {what} | {statistics.median(times):.2f} s | {max(times):.2f} s | {limit} s |")
    if missed := [what for (what, limit), times in results.items() if max(times) > limit]:
        sys.exit(f"Over the limit: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
