"""What a schedule sends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Target(NamedTuple):
    """The makings of ``task.apply_async(args, kwargs, **options)``.

    The containers may be the caller's own: encode them, never change them.
    """

    task: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    is_canvas: bool = False
