"""Checked by mypy, in `make lint`, and never run: the decorators keep the type of what they decorate."""

from dataclasses import dataclass

from typing_extensions import assert_type

from celery_txsched import handles, periodic


@periodic(cron="@daily")
def nightly(limit: int = 1) -> str:
    return str(limit)


@periodic(every=60)
@dataclass
class Sweep:
    depth: int = 0


@periodic(every=60, id="deep")
@handles(Sweep)
def sweep(message: Sweep) -> int:
    return message.depth


assert_type(nightly(limit=2), str)
assert_type(Sweep(depth=1), Sweep)
assert_type(sweep(message=Sweep()), int)

# Strict mypy reports an ignore that is not needed, so each of these must be an error.
nightly("2")  # type: ignore[arg-type]
Sweep(width=1)  # type: ignore[call-arg]
sweep(1)  # type: ignore[arg-type]
