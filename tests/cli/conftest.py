import json
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from celery_txsched.cli import txsched


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def line(self, start):
        """The first line that starts so, with single spaces."""
        return next(line for each in self.out.splitlines() if (line := " ".join(each.split())).startswith(start))


@pytest.fixture
def run_for(capsys, monkeypatch):
    """Run a verb in this process. Whatever would be a traceback is raised."""
    for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(app, *args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            txsched.main(list(map(str, args)), "txsched", obj=SimpleNamespace(app=app))
        return Outcome(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def cli(run_for, world):
    return lambda *args: run_for(world.app, *args)


@pytest.fixture
def contents():
    """Everything that a world's store holds, to show that a verb wrote nothing."""

    def read(world):
        return {key: world.redis.dump(key) for key in world.redis.scan_iter(f"{world.store.settings.namespace}:*")}

    return read


@pytest.fixture
def fail_jobs(world):
    def fail(message="no route to vendor", after=0):
        def during():
            world.advance(after)
            raise ConnectionError(message)

        world.during = during

    return fail
