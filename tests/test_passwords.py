"""What Celery prints of its settings, for `celery report`, `inspect conf` and Flower, has none of our passwords."""

import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.worker.control import conf

import celery_txsched.worker  # noqa: F401
from celery_txsched import SettingsError
from celery_txsched.settings import checked_values


@dataclass
class Credentials:
    word: str


def inspected(app):
    return conf(SimpleNamespace(app=app))


@pytest.mark.parametrize(
    "settings",
    [
        {"txsched_url": "redis://ops:hunter2@127.0.0.1/0"},
        {"txsched_url": "sentinel://a;sentinel://:hunter2@b"},
        {"txsched_url": "redis+socket:///run/redis.sock?password=hunter2"},
        {"txsched_url": "redis://:a/hunter2#@127.0.0.1"},
        {"txsched_url": b"redis://:hunter2@127.0.0.1"},
        {"txsched_ulr": "redis://:hunter2@127.0.0.1"},
        {"CELERY_TXSCHED_URL": "redis://:hunter2@127.0.0.1"},
        {"txsched_outboxes": ["default", "postgresql://shop:hunter2@127.0.0.1/shop"]},
        {"txsched_outboxes": ("mssql+pyodbc:///?odbc_connect=PWD%3Dhunter2",)},
        {"txsched_outboxes": ["host=127.0.0.1 password=hunter2"]},
        {"txsched_redis_options": {"password": "hunter2", "sentinel_kwargs": {"ssl_password": "hunter2"}}},
        {"txsched_redis_options": {"sentinel_kwargs": {"credential_provider": Credentials("hunter2")}}},
    ],
)
def test_no_password_is_printed_and_each_is_still_there_to_use(settings):
    app = Celery(set_as_current=False)
    app.conf.update(settings)
    assert "hunter2" not in f"{inspected(app)} {app.conf.humanize()}"
    assert settings.keys() <= inspected(app).keys()
    assert "hunter2" in repr(app.conf.table(censored=False))
    assert all(app.conf[name] is value for name, value in settings.items())


def test_what_has_no_password_and_what_is_not_ours_is_printed_as_before():
    app = Celery(set_as_current=False)
    settings = {"txsched_url": "redis://127.0.0.1/2", "txsched_outboxes": ["default"], "txsched_history": 5}
    settings |= {"txsched_redis_options": {"master_name": "main"}, "contact": "ops@example.com"}
    app.conf.update(settings)
    assert settings.items() <= inspected(app).items()


@pytest.mark.parametrize("mistyped", ["postgresql:/shop:hunter2@127.0.0.1/shop", "host=127.0.0.1 password=hunter2"])
def test_a_mistyped_outbox_url_is_not_taken_for_an_alias_which_logs_and_pages_would_show(mistyped):
    with pytest.raises(SettingsError, match="neither") as caught:
        checked_values({"outboxes": ["default", mistyped]})
    assert "hunter2" not in str(caught.value)


def test_the_real_report_of_an_app_that_imports_nothing_of_ours(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from celery import Celery\n"
        "class Settings: CELERY_TXSCHED_URL = 'redis://:hunter2@127.0.0.1'\n"
        "app = Celery(broker='memory://')\n"
        "app.config_from_object(Settings, namespace='CELERY')\n"
    )
    report = subprocess.check_output([sys.executable, "-m", "celery", "-A", "shop", "report"], cwd=tmp_path, text=True)
    assert "CELERY_TXSCHED_URL" in report and "hunter2" not in report
