"""Django for pytest, in small. With pytest-django, its ``transactional_db`` takes the place of all this."""

import django
import pytest
import shop  # noqa: F401
from django.core.management import call_command
from django.db import connection

django.setup()


@pytest.fixture(scope="session")
def _test_database():
    connection.creation.create_test_db(verbosity=0)


@pytest.fixture(autouse=True)
def _empty_database(_test_database):
    call_command("flush", interactive=False)
