"""A child process that can be watched, frozen, killed and started again."""

import atexit
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import TIMEOUT, wait_until


class Process:
    """Runs in a process group of its own, so that signals reach its children and nothing else."""

    def __init__(self, name, command, *, cwd, log_path, env=None, ready_lines=()):
        self.name = name
        self.command = [str(part) for part in command]
        self.cwd = Path(cwd)
        self.log_path = Path(log_path)
        self._env = env
        self._ready_lines = ready_lines
        self._popen = None
        self._owns_group = False
        self._log_start = 0

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    def children(self):
        """The pids of its descendants, such as a prefork pool's."""
        return [child.pid for child in psutil.Process(self.pid).children(recursive=True)]

    def start(self, *, wait=True):
        assert not self.running, f"{self.name} is already running"
        self.kill()  # Children may have outlived the previous start.
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._popen = subprocess.Popen(
                self.command,
                cwd=self.cwd,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._owns_group = True
        atexit.register(self.kill)
        return self.wait_ready() if wait else self

    def wait_ready(self):
        for line in self._ready_lines:
            self.wait_for_log(line)
        return self

    def kill(self):
        """`kill -9` it and all its children, as a power cut would."""
        if not self._owns_group:
            return
        # Gone already; macOS says so with a PermissionError while only zombies are left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()
        self._owns_group = False
        atexit.unregister(self.kill)

    def terminate(self, *, timeout=TIMEOUT):
        """Send SIGTERM to the main process, as a supervisor would, and return its exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait_for_exit(timeout=timeout)

    def restart(self, *, wait=True):
        """`kill -9` it if it is running, and start the same command again."""
        self.kill()
        return self.start(wait=wait)

    def freeze(self):
        os.killpg(self.pid, signal.SIGSTOP)
        main = psutil.Process(self.pid)
        wait_until(lambda: main.status() == psutil.STATUS_STOPPED, f"{self.name} to freeze")

    def thaw(self):
        os.killpg(self.pid, signal.SIGCONT)

    def send_signal(self, number):
        """Signal the main process alone."""
        self._popen.send_signal(number)

    def wait_for_exit(self, *, timeout=TIMEOUT):
        __tracebackhide__ = True
        wait_until(lambda: not self.running, f"{self.name} to exit", timeout=timeout, explain=self.report)
        return self._popen.returncode

    def logs(self, *, all_starts=False):
        """Its output since it was last started."""
        return self.log_path.read_bytes()[0 if all_starts else self._log_start :].decode(errors="replace")

    def wait_for_log(self, text, count=1, *, timeout=TIMEOUT):
        """Wait until `text` is in `logs()` that many times. Fails at once if the process exits first."""
        __tracebackhide__ = True

        def logged():
            return self.logs().count(text) >= count

        what = f"{self.name} to log {text!r} {count} time(s)"
        wait_until(lambda: not self.running or logged(), what, timeout=timeout, explain=self.report)
        if not logged():
            raise AssertionError(f"It exited while we waited for {what}.\n{self.report()}")

    def report(self, lines=30):
        state = "running" if self.running else f"exit code {self._popen.returncode}"
        tail = self.logs(all_starts=True).splitlines()[-lines:]
        return "\n".join([f"--- {self.name} ({state}), {self.log_path}", *tail])
