"""A user's Celery project on disk, with its real workers and beats. Needs no pytest."""

import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

from celery import Celery

from tests.support.importing import closing_app, imported
from tests.support.ledger import Ledger
from tests.support.processes import Process
from tests.support.waiting import TIMEOUT, wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
BASE_MODULE = Path(__file__).with_name("app_base.py")
PRELUDE = "from app_base import app, record, settings\n"
DEFAULT_SETTINGS = {"beat_scheduler": "txsched", "broker_connection_retry_on_startup": True}


class Project:
    """Owns a directory, a ledger and every process started from its apps. A context manager."""

    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.settings = DEFAULT_SETTINGS | settings
        self.ledger = Ledger(self.directory / "ledger.jsonl", explain=self.report)
        self.apps = []
        self.processes = []
        self.cleanup = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.cleanup.close()

    def write_app(self, source="", *, files=None, **settings):
        """Write the module `tasks` from source text or a `Path`; `files` maps further paths to their text.

        Each call makes a separate version, so that old and new processes can run side by side.
        """
        app = App(self, self.directory / f"app{len(self.apps) + 1}", self.settings | settings)
        tasks = source.read_text() if isinstance(source, Path) else PRELUDE + dedent(source)
        for name, text in {
            "app_base.py": BASE_MODULE.read_text(),
            "tasks.py": tasks,
            **(files or {}),
        }.items():
            path = app.directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))
        (app.directory / "settings.pickle").write_bytes(pickle.dumps((app.settings, self.ledger.path)))
        self.apps.append(app)
        return app

    def wait_ready(self):
        """Wait for the processes that were started with `wait=False`."""
        for process in self.processes:
            process.wait_ready()

    def wait_until(self, condition, what, *, timeout=TIMEOUT):
        __tracebackhide__ = True
        return wait_until(condition, what, timeout=timeout, explain=self.report)

    def report(self, lines=30):
        ledger = ["--- ledger", *map(str, self.ledger.entries()[-lines:])]
        return "\n".join([*(process.report(lines) for process in self.processes), *ledger])


class App:
    """One version of the project's code and settings."""

    def __init__(self, project, directory, settings):
        self.directory = directory
        self.settings = settings
        self._project = project

    def worker(self, *args, pool="prefork", concurrency=2, name=None, env=None, wait=True):
        """Start `celery worker`; `args` such as "-B" and "-E" go on its command line."""
        name = name or self._next_name("worker")
        options = [f"--hostname={name}@localhost", f"--pool={pool}", f"--concurrency={concurrency}"]
        options += ["--loglevel=INFO", "--without-gossip", "--without-mingle"]
        if not {"-E", "--task-events"} & set(args):
            options.append("--without-heartbeat")
        ready_lines = ["<worker ready>", *(["<beat ready>"] if {"-B", "--beat"} & set(args) else [])]
        return self.spawn(name, "worker", *options, *args, ready_lines=ready_lines, env=env, wait=wait)

    def beat(self, *args, name=None, env=None, wait=True):
        """Start `celery beat`. It is ready once its scheduler is built, just before the first tick."""
        name = name or self._next_name("beat")
        return self.spawn(name, "beat", "--loglevel=INFO", *args, ready_lines=["<beat ready>"], env=env, wait=wait)

    def spawn(self, name, *args, ready_lines=(), env=None, wait=True):
        """Start any `celery` command in an empty working directory of its own."""
        cwd = self._project.directory / name
        cwd.mkdir()
        process = Process(
            name,
            self._command(args),
            cwd=cwd,
            log_path=self._project.directory / f"{name}.log",
            env=self.environment(env),
            ready_lines=ready_lines,
        )
        self._project.cleanup.callback(process.kill)
        self._project.processes.append(process.start(wait=False))
        return process.wait_ready() if wait else process

    def run(self, *args, env=None, timeout=TIMEOUT):
        """Run a `celery` command to its end, and return the `CompletedProcess`."""
        return subprocess.run(
            self._command(args),
            cwd=self.directory,
            env=self.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def client(self):
        """A Celery app in this process with the same name and settings, but none of the code."""
        app = Celery("tasks", set_as_current=False)
        app.conf.update(self.settings)
        return self._project.cleanup.enter_context(closing_app(app))

    def load(self):
        """Import `tasks` in this process, and return the module."""
        return self._project.cleanup.enter_context(imported("tasks", self.directory))

    def environment(self, extra=None):
        # A developer's CELERY_BROKER_URL would win over the private broker.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")}
        # Without cached bytecode, each start would spend seconds compiling.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        python_path = os.pathsep.join([str(self.directory), str(REPOSITORY)])
        own = {"PYTHONPATH": python_path, "PYTHONUNBUFFERED": "1", "C_FORCE_ROOT": "1"}
        return inherited | own | (extra or {})

    def _command(self, args):
        return [sys.executable, "-m", "celery", "--app=tasks:app", *map(str, args)]

    def _next_name(self, kind):
        return f"{kind}{1 + sum(process.name.startswith(kind) for process in self._project.processes)}"
