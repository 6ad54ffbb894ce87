"""The burst as a bar chart. It has no background, and its colours suit both a light page and a dark one."""

from html import escape

from benchmarks.report.details import NAMES
from benchmarks.report.markdown import Results, number

_TEXT, _OURS, _PEER = "#737d89", "#2a8f5a", "#8b95a1"
_WIDTH, _BARS_FROM, _LONGEST_BAR = 760, 215, 450
_TOP, _ROW, _BAR = 64, 36, 24


def svg(results: Results) -> str:
    burst, peers = results["burst"], results["peers"]
    size = burst["ours"]["size"]
    rivals = sorted(("redbeat", "stock", "django"), key=lambda key: -peers[key]["per_second"])
    bars = [
        (NAMES["ours"], burst["ours"], f'fill="{_OURS}"'),
        *((NAMES[key], peers[key], f'fill="{_PEER}"') for key in rivals),
        ("The limit: no scheduler", burst["limit"], f'fill="none" stroke="{_PEER}" stroke-dasharray="4 3"'),
    ]
    fastest, height = max(figures["per_second"] for _, figures, _ in bars), _TOP + _ROW * len(bars)
    title = f"{number(size)} recurring schedules fall due at once"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="15" fill="{_TEXT}">',
        f"<title>{title}</title>",
        f'<text x="8" y="22" font-size="18" font-weight="600">{title}</text>',
        '<text x="8" y="44">Messages a second from one beat to a Redis broker; longer is better</text>',
    ]
    for row, (name, figures, paint) in enumerate(bars):
        top, length = _TOP + _ROW * row, max(figures["per_second"] / fastest * _LONGEST_BAR, 2)
        style = f'y="{top + 17}"' + (f' font-weight="700" fill="{_OURS}"' if row == 0 else "")
        note = "" if figures["size"] == size else f" (given only {number(figures['size'])})"
        lines += [
            f'<text x="{_BARS_FROM - 12}" {style} text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_BARS_FROM}" y="{top}" width="{length:.1f}" height="{_BAR}" rx="2" {paint}/>',
            f'<text x="{_BARS_FROM + length + 8:.1f}" {style}>{number(figures["per_second"])}{note}</text>',
        ]
    return "\n".join([*lines, "</svg>", ""])
