"""The demo's `celery` processes, which run app.py in a scratch directory."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


class Fleet:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.running = {}

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for name in list(self.running):
            self.kill(name)

    def start(self, name, *arguments):
        with (self.directory / f"{name}.out").open("w") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", "celery", "-A", "app", *arguments, "--loglevel=INFO"],
                cwd=self.directory,
                env=os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def kill(self, name):
        process = self.running.pop(name)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def crashed(self):
        return [name for name, process in self.running.items() if process.poll() is not None]

    def log(self, name):
        return (self.directory / f"{name}.out").read_text(errors="replace")
