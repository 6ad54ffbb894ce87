import importlib
import sys

import pytest

from celery_txsched import SettingsError


@pytest.mark.parametrize("extra", ["django", "sqlalchemy"])
def test_a_missing_extra_is_named(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"celery_txsched.contrib.{extra}", raising=False)
    with pytest.raises(ImportError, match=rf"pip install 'celery-txsched\[{extra}\]'") as caught:
        importlib.import_module(f"celery_txsched.contrib.{extra}")
    assert isinstance(caught.value, SettingsError)
