"""What the clients will do, drawn from a seed. Times are seconds from the start of the run."""

from dataclasses import dataclass, field

from tests.chaos.fleet import RUN_LEASE

TENANTS = (None, "acme", "globex", "initech", "umbrella")
_PERIODS = (1, 2, 2, 3, 5, 5)
_MOST_SLOTS = 20


@dataclass
class Call:
    at: float
    name: str
    action: str
    details: dict = field(default_factory=dict)


def split_name(name):
    """The tenant and the id."""
    tenant, schedule_id = name.split("/")
    return tenant or None, schedule_id


def stories(random, occurrences, seconds):
    """For each schedule, its calls in order. Half of the occurrences are one-shots, and half are slots."""
    slots, number = occurrences // 2, 0
    for one_shot in range(occurrences - slots):
        yield _one_shot(random, _name("once", one_shot), random.uniform(0, seconds))
    while slots:
        period = random.choice(_PERIODS)
        count = min(slots, _MOST_SLOTS, max(int(seconds / period / 2), 1))
        yield _recurring(random, _name("recurring", number), period, count, seconds)
        slots, number = slots - count, number + 1


def _name(kind, number):
    # Every tenant uses the same ids.
    return f"{TENANTS[number % len(TENANTS)] or ''}/{kind}:{number // len(TENANTS)}"


def _near(random, due):
    """Most changes race with the firing."""
    return due + random.choice((random.uniform(-0.02, 0.05), random.uniform(-0.5, 0.5)))


def _one_shot(random, name, at):
    job = {
        "seconds": random.choices((0, random.uniform(0.02, 0.2), 1.5 * RUN_LEASE), (2000, 40, 1))[0],
        "retries_once": random.random() < 0.03,
        "on_crash": random.choice(("abandon", "abandon", "rerun")),
    }

    def place(at, due):
        return Call(at, name, "once", job | {"due": due, "is_relative": random.random() < 0.5})

    due = at + random.uniform(0, 2)
    calls = [place(at, due)]
    while random.random() < 0.25:
        at = max(at, _near(random, due))
        action = random.choice(("cancel", "cancel", "move", "move", "same time", "pause"))
        if action == "cancel":
            calls.append(Call(at, name, "cancel"))
        elif action == "pause":
            calls += [Call(at, name, "pause"), Call(at := at + random.uniform(0, 1), name, "resume")]
        else:
            due = due if action == "same time" else at + random.uniform(0, 1)
            calls.append(place(at, due))
    return calls


def _recurring(random, name, period, count, seconds):
    at = random.uniform(0, max(seconds - period * count, 0))
    is_cron = random.random() < 0.2
    first = round(at + random.uniform(0.5, 1.5), 3)
    definition = {
        "first": first,
        "period": period,
        "count": count,
        "is_cron": is_cron,
        "overlap": random.choice(("allow", "allow", "skip", "queue")),
        "on_crash": random.choice(("abandon", "rerun")),
        "seconds": 1.5 if period == 1 and random.random() < 0.05 else 0,
    }
    calls = [Call(at, name, "recurring", definition)]
    # Editing a schedule that has finished starts it afresh, which would repeat an only slot.
    for slot in range(count if count > 1 else 0):
        if random.random() < 0.04:
            at = max(at, _near(random, first + slot * period))
            action = random.choice(("edit", "edit", "pause", "cancel"))
            if action == "cancel":
                return [*calls, Call(at, name, "cancel")]
            if action == "pause":
                calls += [Call(at, name, "pause"), Call(at := at + random.uniform(0, 2 * period), name, "resume")]
            else:
                calls.append(Call(at, name, "recurring", definition))
    return calls
