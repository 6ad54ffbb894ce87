"""A private RabbitMQ: its own directories, ports and epmd, all on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import amqp

from celery_txsched.testing.server import free_port
from tests.support.redis_alone import PlainRedis, settle

# Debian's commands on the PATH switch to the system's user and directories; these don't.
_DEBIAN_SCRIPTS = "/usr/lib/rabbitmq/bin"
_ERLANG_FLAGS = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 2:2 +sbwt none"


class RabbitMQ:
    """The broker, with ``.store``, a plain Redis, for the schedules."""

    def __init__(self):
        self._process = self._epmd = None

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="txsched-rabbit-")))
            self.store = stack.enter_context(PlainRedis())
            stack.callback(self._end_all)
            for attempts_left in (2, 1, 0):
                try:
                    self._configure()
                    self.start()
                    break
                except ChildProcessError:  # Something else may have taken one of the ports.
                    self._end_all()
                    if not attempts_left:
                        raise
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    @property
    def url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}//"

    @property
    def conf(self):
        return {"broker_url": self.url, "txsched_url": self.store.url}

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Start on the same ports and data, and wait until it takes connections."""
        if self._process is None:
            self._process = self._spawn(_program("rabbitmq-server"))
            settle(self._takes_connections, "RabbitMQ to start", timeout=240)

    def stop(self):
        if self._process:
            self._process.terminate()
            self.thaw()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(60)
        self.kill()

    def kill(self):
        process, self._process = self._process, None
        if process:
            _kill_group(process)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def memory_alarm(self):
        """Inside the block the broker is full, and blocks its publishers."""
        self.ctl("set_vm_memory_high_watermark", "0")
        try:
            yield
        finally:
            self.ctl("set_vm_memory_high_watermark", "0.9")

    def ctl(self, *arguments):
        command = [_program("rabbitmqctl"), "--quiet", *arguments]
        result = subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def _configure(self):
        self.port, epmd_port, home = free_port(), free_port(), self.directory
        (home / "plugins").write_text("[].")
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\nvm_memory_high_watermark.relative = 0.9\n"
        )
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": _ERLANG_FLAGS,
            "ERL_CRASH_DUMP_SECONDS": "0",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(home / "absent"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "absent.config"),
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home / "log"),
            # The script then execs the server, so that the pid is the server's own.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        self._epmd = self._spawn(_program("epmd"))

    def _spawn(self, program):
        with (self.directory / "output.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                [program], env=self._environment, cwd=self.directory, start_new_session=True, **streams
            )

    def _takes_connections(self):
        if self._process.poll() is not None or self._epmd.poll() is not None:
            log = (self.directory / "output.log").read_text(errors="replace")
            raise ChildProcessError(f"RabbitMQ did not start:\n{log[-2000:]}")
        # Our own server's word comes first: whatever answers on the port may have won a race for it.
        logs = (self.directory / "log").glob("*.log")
        if not any(f"listener on 127.0.0.1:{self.port}" in log.read_text(errors="replace") for log in logs):
            return False
        try:
            with amqp.Connection(f"127.0.0.1:{self.port}", connect_timeout=5):
                return True
        except (OSError, amqp.AMQPError):
            return False

    def _end_all(self):
        self.kill()
        epmd, self._epmd = self._epmd, None
        if epmd:
            _kill_group(epmd)


def _kill_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _program(name):
    found = shutil.which(name, path=_DEBIAN_SCRIPTS) or shutil.which(name)
    assert found, f"{name} is missing. Install RabbitMQ, for example with 'apt install rabbitmq-server'."
    return found
