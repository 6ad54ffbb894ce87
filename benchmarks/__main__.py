"""Run the chosen sections, keep each one's figures, and rebuild the report from all that are kept."""

import argparse
import json
import shutil
import sys
import time
import traceback
from pathlib import Path

from rich.markdown import Markdown

from benchmarks.measuring import console
from benchmarks.report import machine, page, targets
from benchmarks.rig import ROOT
from benchmarks.sections import backlog, burst, creating, pace, scale, working
from benchmarks.sizes import FULL, QUICK, Sizes

SECTIONS = {
    "burst": burst.burst,
    "peers": burst.peers,
    "backlog": backlog.backlog,
    "steady": pace.steady,
    "latency": pace.latency,
    "create": creating.create,
    "guard": working.guard,
    "worker": working.worker,
    "scale": scale.scale,
    "two-beats": burst.two_beats,
    "celery55": burst.celery55,
    "rabbitmq": burst.rabbitmq,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="try it at tiny sizes, writing only to build/bench")
    parser.add_argument("--report", action="store_true", help="measure nothing, and rebuild the report")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}. Choose from {', '.join(SECTIONS)}.")

    kept, document = ROOT / "benchmarks" / "results", ROOT / "docs" / "performance.md"
    if options.quick:
        kept = ROOT / "build" / "bench"
    kept.mkdir(parents=True, exist_ok=True)
    if options.quick:
        document = Path(shutil.copy(document, kept))

    names = [] if options.report else options.sections or list(SECTIONS)
    failed = _run(names, QUICK if options.quick else FULL, kept)
    results = {name: json.loads(path.read_text()) for name in SECTIONS if (path := kept / f"{name}.json").exists()}
    page.write(document, results)
    console.print(Markdown(targets.table(results)))
    console.print(f"The report is in {document.relative_to(ROOT)}.")
    if failed:
        console.print(f"Failed, and left out of it: {', '.join(failed)}.", style="red")
    return bool(failed)


def _run(names: list[str], sizes: Sizes, kept: Path) -> list[str]:
    """Returns those that failed."""
    failed, began, measured_on = [], time.monotonic(), machine.describe(sys.executable)
    for number, name in enumerate(names, 1):
        console.print(f"[{number}/{len(names)}] {name}, {time.monotonic() - began:.0f} s in", style="bold")
        path = kept / f"{name}.json"
        try:
            figures = SECTIONS[name](sizes)
        except Exception:
            console.print(f"\n{traceback.format_exc()}", style="red")
            path.unlink(missing_ok=True)
            failed.append(name)
        else:
            path.write_text(json.dumps({"machine": measured_on, **figures}, indent=2) + "\n")
    return failed


if __name__ == "__main__":
    sys.exit(main())
