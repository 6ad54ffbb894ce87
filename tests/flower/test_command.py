"""`celery txsched flower`, as far as it gets without a process of its own."""

import sys
from types import SimpleNamespace

from celery import Celery
from click.testing import CliRunner

from celery_txsched.cli.flower import flower


def run(app):
    return CliRunner().invoke(flower, ["--address=127.0.0.1", "--port=0"], obj=SimpleNamespace(app=app))


def test_a_missing_extra_is_named(world, monkeypatch):
    monkeypatch.setitem(sys.modules, "flower.command", None)
    result = run(world.app)
    assert (result.exit_code, "pip install 'celery-txsched[flower]'" in result.output) == (1, True)


def test_an_old_flower_is_refused(world, monkeypatch):
    monkeypatch.setattr("flower.VERSION", (2, 0, 1))
    result = run(world.app)
    assert (result.exit_code, "needs 2.2 or later" in result.output) == (1, True)


def test_a_wrong_setting_stops_the_start():
    result = run(Celery(broker="memory://", set_as_current=False))
    assert (result.exit_code, "txsched_url" in result.output) == (1, True)
