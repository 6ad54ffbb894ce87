import pytest

from tests.support.apps import fresh_app


@pytest.fixture
def app():
    with fresh_app() as app:
        yield app
