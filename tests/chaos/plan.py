"""Which fault strikes what, when and for how long, drawn from a seed."""

from dataclasses import dataclass

from tests.chaos.fleet import CLAIM_TIMEOUT, RUN_LEASE

BEATS, WORKERS, CLIENTS = ("beat",), ("prefork", "threads"), ("client",)
EVERYONE = BEATS + WORKERS + CLIENTS

# For each kind: what it can strike, and the least and most seconds that it lasts.
KINDS = {
    "kill beat": (BEATS, 0, 1),
    "kill beat in mid-batch": (BEATS, 0, 1),
    "freeze beat": (BEATS, CLAIM_TIMEOUT, 4 * CLAIM_TIMEOUT),
    "freeze beat in mid-batch": (BEATS, 1.5 * CLAIM_TIMEOUT, 4 * CLAIM_TIMEOUT),
    "kill worker": (WORKERS, 0, 1),
    "kill child": (("prefork",), 0, 0),
    "freeze worker": (WORKERS, 1, 1.5 * RUN_LEASE),
    "freeze client": (CLIENTS, 0.5, 2),
    "cut store link": (EVERYONE, 0, 1),
    "cut broker link": (BEATS + WORKERS, 0, 1),
    "stall store link": (EVERYONE, 1, 2 * RUN_LEASE),
    "stall broker link": (BEATS + WORKERS, 1, 4),
    "lose store replies": (EVERYONE, 0.5, 2),
    "restart store": (("store",), 0, 1),
    "freeze store": (("store",), 0.5, 3),
    "flush scripts": (("store",), 0, 0),
    "restart broker": (("broker",), 0, 2),
    "freeze broker": (("broker",), 0.5, 3),
    "drop messages": (("queue",), 0.5, 1.5),
    "repeat messages": (("queue",), 0.5, 1.5),
    "skew clock": (EVERYONE, 0, 0),
}


@dataclass(frozen=True)
class Fault:
    at: float
    kind: str
    target: str
    seconds: float
    # How far a clock is set off, or which child is killed.
    amount: int


def plan(random, count, seconds, nodes, kinds=tuple(KINDS)):
    """Every kind comes once before any comes again. Faults on different targets overlap."""
    faults, deck, targets = [], [], [*nodes, "store", "broker", "queue"]
    for at in sorted(random.uniform(0, seconds) for _ in range(count)):
        deck = deck or random.sample(kinds, len(kinds))
        kind = deck.pop()
        roles, shortest, longest = KINDS[kind]
        target = random.choice([name for name in targets if name.startswith(roles)])
        amount = random.choice((-1, 1)) * random.choice((3, 90, 3600, 86_400))
        faults.append(Fault(at, kind, target, random.uniform(shortest, longest), amount))
    return faults
