"""A private Redis for tests and demonstrations."""

from __future__ import annotations

import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from celery_txsched.errors import SettingsError, StoreUnavailable

_START_TIMEOUT = 30.0
_STOP_TIMEOUT = 10.0
_PORT_ATTEMPTS = 10
_READY = ("ready to accept connections", "sentinel id is")


def free_port() -> int:
    """A loopback port that was free a moment ago."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


class RedisServer:
    """``redis-server`` or ``valkey-server`` on a free loopback port, with its files in a temporary directory.

    It saves nothing, unless ``extra_args`` say so: ``RedisServer("--appendonly", "yes")``.
    """

    def __init__(self, *extra_args: str, executable: str | Path | None = None) -> None:
        self.port = 0
        self._extra_args = extra_args
        self._executable = executable
        self._process: subprocess.Popen[bytes] | None = None
        self._directory: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> RedisServer:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.kill()
        if self._directory:
            self._directory.cleanup()
            self._directory = None

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}/0"

    @property
    def pid(self) -> int:
        if self._process is None:
            raise StoreUnavailable("The private Redis is not running. Call start() first.")
        return self._process.pid

    @property
    def directory(self) -> Path:
        """Where the data and the log are. It lasts until the ``with`` block ends."""
        self._directory = self._directory or tempfile.TemporaryDirectory(prefix="txsched-redis-")
        return Path(self._directory.name)

    def start(self) -> RedisServer:
        """Start the server, on its former port if it had one, and wait until it takes commands."""
        if self._process and self._process.poll() is None:
            return self
        executable = self._find_executable()
        former_port = self.port
        for _ in range(_PORT_ATTEMPTS):
            self.port = former_port or free_port()
            ready, log = self._launch(executable)
            if ready:
                return self
            if "already in use" not in log:
                break
            if former_port:  # Some outgoing connection may have borrowed it.
                time.sleep(0.5)
        self.port = former_port
        raise StoreUnavailable(f"{executable} did not start. Its log ends:\n{log[-1000:]}")

    def stop(self) -> None:
        """Shut down cleanly, keeping the port and the files for a later ``start``."""
        if self._process:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)  # It may have been frozen.
            try:
                self._process.wait(_STOP_TIMEOUT)
            except subprocess.TimeoutExpired:
                self._process.kill()
        self.kill()

    def kill(self) -> None:
        """End the server as a crash would."""
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def _arguments(self) -> list[str]:
        return ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self._extra_args]

    def _find_executable(self) -> str:
        names = [str(self._executable)] if self._executable else ["redis-server", "valkey-server"]
        for name in names:
            if found := shutil.which(name):
                return str(Path(found).absolute())
        raise SettingsError(
            f"A private Redis needs {' or '.join(names)}, which is not on the PATH. "
            "Install it, for example with 'apt install redis-server' or 'brew install redis'."
        )

    def _launch(self, executable: str) -> tuple[bool, str]:
        # Readiness comes from our own server's log: whatever answers on the port may have won a race for it.
        log_path = self.directory / "server.log"
        with log_path.open("wb") as output:
            process = self._process = subprocess.Popen(
                [executable, *self._arguments()],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        deadline = time.monotonic() + _START_TIMEOUT
        ready = False
        try:
            while True:
                over = process.poll() is not None or time.monotonic() > deadline
                log = log_path.read_text(errors="replace")
                ready = not over and any(sign in log.lower() for sign in _READY)
                if ready or over:
                    return ready, log
                time.sleep(0.005)
        finally:
            if not ready:
                self.kill()
