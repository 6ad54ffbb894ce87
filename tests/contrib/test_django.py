from tests.support.apart import run_pytest
from tests.support.apps import ROOT


def test_the_cases_that_need_django_set_up():
    run_pytest("tests/contrib/django_cases.py", cwd=ROOT)
