"""Numbers and tables as text."""

from collections.abc import Iterable, Sequence
from typing import Any

# Each section's figures, by its name.
Results = dict[str, Any]


def number(value: float) -> str:
    """Three significant digits, which is as many as a repeat would confirm."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def table(head: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *cells])
