"""Running tests in a process of their own, as Django's settings can be configured only once in each."""

import os
import subprocess
import sys

MARK = "TXSCHED_TESTS_APART"
_OPTIONS = ("-p", "txsched", "-p", "timeout", "-p", "no:cacheprovider", "--tb=short")


def run_pytest(*arguments, cwd):
    # Others' plugins take longer to import than these tests take to run.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", MARK: "1"}
    command = [sys.executable, "-m", "pytest", *_OPTIONS, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
