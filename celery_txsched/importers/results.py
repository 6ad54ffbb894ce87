"""What became of each schedule in an export or import."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec import Struct

# declared: the code fires it. ignored: there is nothing to carry over. left behind: it can't be carried over.
Outcome = Literal["created", "updated", "kept", "declared", "ignored", "left behind"]


class Result(Struct, frozen=True):
    id: str
    outcome: Outcome
    note: str = ""
    tenant: str | None = None
    state: str | None = None
    # Its next run at the source, and here.
    before: datetime | None = None
    after: datetime | None = None
