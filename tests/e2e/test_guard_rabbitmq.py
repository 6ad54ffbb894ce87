import pytest

from tests.support.deployments import RabbitMQ
from tests.support.fleet import Fleet, Monitor
from tests.support.projects import Project


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_on_rabbitmq_monitors_see_a_run_and_never_its_duplicate(tmp_path):
    with RabbitMQ() as rabbit, Project(tmp_path, **rabbit.conf) as project:
        fleet = Fleet(project).start("-E")
        with Monitor(fleet) as monitor:
            fleet.once("job", "a")
            (run,) = fleet.runs("a")
            row = monitor.row(run.key, after="task-succeeded")

            fleet.duplicate(run.key)
            monitor.catch_up()

            assert (row["name"], row["state"], len(fleet.starts("a"))) == ("tasks.job", "SUCCESS", 1)
            assert row["received"] <= row["started"] <= row["succeeded"]
            assert monitor.row(run.key) == row
