import runpy

import pytest

from tests.support.apart import run_pytest
from tests.support.apps import ROOT, fresh_app

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", sorted(path.parent.name for path in EXAMPLES.glob("*/test_*.py")))
def test_its_own_tests_pass(name):
    # As in a project of its own, without this repository's pytest settings.
    run_pytest("-o", "addopts=", "-o", "pythonpath=", "--confcutdir=.", ".", cwd=EXAMPLES / name)


@pytest.mark.parametrize(
    ("name", "printed"),
    [("accounts", "Reminded user 7"), ("drip", "globex to reader@example.com: Hello"), ("reports", "Report for acme")],
)
def test_as_a_script_it_places_work_that_is_due_at_once(name, printed, txsched, capsys):
    with fresh_app():
        runpy.run_path(str(EXAMPLES / name / f"{name}.py"), run_name="__main__")
        txsched.advance(120)
    assert printed in capsys.readouterr().out
