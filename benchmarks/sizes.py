"""How much each section does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    repeats: int = 3
    burst: int = 10_000
    # Stock beat and django-celery-beat look at every entry for each message, so a full burst takes them minutes.
    small_burst: int = 1_000
    backlog: int = 100_000
    steady_seconds: int = 6
    latency_samples: int = 200
    created: int = 10_000
    worked: int = 2_000
    few_stored: int = 1_000
    many_stored: int = 1_000_000
    passes: int = 15
    large_payloads: int = 40
    transactions: int = 1_500
    limited: int = 2_000
    spread: int = 4_800
    simulated_days: float = 30
    # Beside release 1.0: the turns that each side always takes, and the most while a figure looks worse.
    fewest_rounds: int = 1
    most_rounds: int = 3
    # For all the turns past the fewest together.
    seconds_for_more_rounds: float = 150


FULL = Sizes()
LARGE = Sizes(many_stored=10_000_000)
QUICK = Sizes(
    repeats=1,
    burst=300,
    small_burst=50,
    backlog=6_000,
    steady_seconds=1,
    latency_samples=20,
    created=500,
    worked=100,
    few_stored=200,
    many_stored=2_000,
    passes=2,
    large_payloads=3,
    transactions=100,
    limited=100,
    spread=240,
    simulated_days=0.05,
    most_rounds=1,
)
# Beside release 1.0, everything is measured at least twice over, so each measurement is smaller.
COMPARED = Sizes(
    repeats=1,
    burst=5_000,
    backlog=15_000,
    steady_seconds=3,
    latency_samples=100,
    created=10_000,
    worked=1_000,
    many_stored=20_000,
    passes=9,
    large_payloads=10,
)
