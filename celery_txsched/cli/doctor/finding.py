"""What the doctor reports."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    # An error stops or repeats work now, or can at any moment. A warning needs something else to go wrong.
    severity: Literal["error", "warning"]
    # Stable, for scripts and for looking up in the runbook.
    code: str
    problem: str
    fix: str
