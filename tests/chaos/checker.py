"""Counts the occurrences that were lost, doubled, early, or run after a cancel."""

from tests.chaos.evidence import Verdict
from tests.chaos.one_shots import check_one_shot
from tests.chaos.slots import check_recurring


def check(evidence):
    verdict = Verdict()
    for name, calls in evidence.calls.items():
        (check_one_shot if calls[0]["action"] == "once" else check_recurring)(evidence, verdict, name)
    return verdict


def dossier(evidence, name):
    """All that is known of one schedule, for whoever has to explain a finding."""
    entries = sorted([*evidence.calls[name], *evidence.starts[name]], key=lambda entry: entry["at"])
    return "\n".join(f"    {each}" for each in [*entries, *reversed(evidence.history_of(name))])
