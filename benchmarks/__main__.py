"""Run the chosen sections, keep each one's figures, and rebuild the report from all that are kept."""

import argparse
import json
import shutil
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

from rich.markdown import Markdown

from benchmarks.measuring import console
from benchmarks.report import comparison, headlines, machine, page
from benchmarks.rig import ROOT
from benchmarks.sections import (
    backlog,
    burst,
    calendars,
    cluster,
    creating,
    limits,
    outbox,
    pace,
    release,
    scale,
    working,
)
from benchmarks.sizes import COMPARED, FULL, LARGE, QUICK, Sizes

SECTIONS = {
    "burst": burst.burst,
    "peers": burst.peers,
    "calendars": calendars.calendars,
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
    "outbox": outbox.outbox,
    "limits": limits.limits,
    "cluster": cluster.cluster,
    "run-cpu": release.run_cpu,
    "simulation": release.simulation,
    "release": release.release,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="try it at tiny sizes, writing only to build/bench")
    parser.add_argument("--large", action="store_true", help="store 10,000,000 in `scale`")
    parser.add_argument("--report", action="store_true", help="measure nothing, and rebuild the report")
    parser.add_argument("--rounds", type=int, metavar="N", help="in `release`, measure each side N times")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}. Choose from {', '.join(SECTIONS)}.")

    kept, document = ROOT / "benchmarks" / "results", ROOT / "docs" / "performance.md"
    if options.quick:
        kept = ROOT / "build" / "bench"
    kept.mkdir(parents=True, exist_ok=True)
    if options.quick:
        document = Path(shutil.copy(document, kept))

    names = [] if options.report else options.sections or list(SECTIONS)
    sizes = {name: _sizes(name, options) for name in names}
    failed = _run(sizes, kept)
    results = {name: json.loads(path.read_text()) for name in SECTIONS if (path := kept / f"{name}.json").exists()}
    page.write(document, results)
    console.print(Markdown(headlines.table(results)))
    if "release" in names and "release" in results:
        console.print(Markdown("\n\n".join(comparison.parts(results))))
    console.print(f"The report is in {document.relative_to(ROOT)}.")
    if failed:
        console.print(f"Failed, and left out of it: {', '.join(failed)}.", style="red")
    return bool(failed)


def _sizes(section: str, options: argparse.Namespace) -> Sizes:
    sizes = QUICK if options.quick else COMPARED if section == "release" else LARGE if options.large else FULL
    return replace(sizes, fewest_rounds=options.rounds, most_rounds=options.rounds) if options.rounds else sizes


def _run(sections: dict[str, Sizes], kept: Path) -> list[str]:
    """Returns those that failed."""
    failed, began, measured_on = [], time.monotonic(), machine.describe(sys.executable)
    for number, (name, sizes) in enumerate(sections.items(), 1):
        console.print(f"[{number}/{len(sections)}] {name}, {time.monotonic() - began:.0f} s in", style="bold")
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
