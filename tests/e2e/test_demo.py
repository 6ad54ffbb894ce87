import re
import runpy
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.processes import Process

QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart"


def test_the_demo_loses_and_doubles_nothing(tmp_path):
    command = [sys.executable, QUICKSTART / "demo.py"]
    demo = Process("demo", command, cwd=tmp_path, log_path=tmp_path / "demo.log").start()
    try:
        exit_code = demo.wait_for_exit(timeout=100)
    finally:
        demo.terminate()  # Not a kill: the demo has processes of its own to stop.

    output = demo.logs()
    assert exit_code == 0, output
    assert re.search(r"(?s)received it twice.*kill -9.* ran .*pause.*resume.* ran ", output)
    due, ran, lost, doubled = map(int, re.findall(r"\d+", output.partition("Counted")[2]))
    assert due == ran == output.count("fired by") >= 7
    assert lost == doubled == 0


@pytest.mark.parametrize(
    ("ran_at", "expected", "clean"),
    [
        pytest.param([0, 2, 8], (3, 3, 0, 0), True, id="each slot once"),
        pytest.param([0, 8], (3, 2, 1, 0), False, id="lost"),
        pytest.param([0, 0, 2, 8], (3, 4, 0, 1), False, id="doubled"),
        pytest.param([0, 0, 8], (3, 3, 1, 1), False, id="lost and doubled"),
        pytest.param([0, 2, 4, 8], (3, 4, 0, 0), False, id="ran while paused"),
    ],
)
def test_the_demo_counts_what_went_wrong(ran_at, expected, clean):
    counting = SimpleNamespace(**runpy.run_path(str(QUICKSTART / "tally.py")))

    def at(second):
        return datetime(2027, 1, 1, second=second, tzinfo=timezone.utc)

    slots = counting.due_slots(at(0), timedelta(seconds=2), until=at(9), paused_at=at(3), resumed_at=at(7))
    counts = counting.tally(slots, [counting.Run(at(second), "key", "beat") for second in ran_at])
    assert (counts, counts.clean) == (expected, clean)
