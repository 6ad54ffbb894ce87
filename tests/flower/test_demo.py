"""`make demo-flower` comes up lively, and leaves nothing running."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.flower.site import Client
from tests.support.processes import Process
from tests.support.waiting import wait_until

DEMO = Path(__file__).parents[2] / "examples" / "flower" / "demo.py"


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_demo_has_something_of_everything(tmp_path):
    command = [sys.executable, DEMO, "--no-browser"]
    demo = Process("demo", command, cwd=tmp_path, log_path=tmp_path / "log", env=dict(os.environ)).start()
    try:
        demo.wait_for_log("Ctrl-C", timeout=150)
        site = Client(int(re.search(r":(\d+)/schedules", demo.logs())[1]))

        def is_lively():
            health = site.get("/api/schedules/health").json
            return len(health["beats"]) == 2 and health["counts"]["failed"] and health["counts"]["succeeded"]

        wait_until(is_lively, "results of both kinds", explain=demo.report)
        assert site.get("/schedules").rows["send-newsletter"].one(".tx-badge").text == "paused"
        children = demo.children()
    finally:
        demo.terminate()

    def is_running(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(is_running, children)), "the demo's processes to end")
