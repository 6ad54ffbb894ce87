"""Accounting for a `delay` schedule: so many runs, each a period after the end of the one before."""

from itertools import pairwise

from tests.chaos.evidence import TICK, account_for_counted_runs


def check_delay(evidence, verdict, name):
    job, runs = evidence.calls[name][0], evidence.starts_by_key(name)
    dues = account_for_counted_runs(evidence, verdict, name, job["count"])
    for earlier, key in pairwise(dues):
        if key not in runs or evidence.clock_was_stepped(dues[earlier], runs[key][0]["at"]):
            continue
        started = runs[key][0]["at"]
        ended = max((start["at"] + job["seconds"] for start in runs.get(earlier, [])), default=dues[earlier])
        if evidence.may_have_seemed_dead(runs.get(earlier, []), dues[earlier], started):
            # The period then counts from when that run was given up. A step of the clock may have started it early.
            ended = min([dues[earlier], *(start["at"] for start in runs.get(earlier, []))])
        if started < ended + job["period"] - TICK:
            verdict.blame("early", name, f"{key} started {started - ended:.3f} s after the run before it")
