from contextlib import ExitStack

import pytest

from tests.deployments.running import Site
from tests.support.projects import Project


@pytest.fixture
def start(monkeypatch):
    """`start(deployment)` keeps it up until the test ends."""
    # Celery lets these win over an app's settings.
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.delenv(f"CELERY_{name}", raising=False)
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def open_site(start, tmp_path):
    """`open_site(**celery_settings)`: a running beat and worker, and a client."""
    project = None

    def open_site(**settings):
        nonlocal project
        project = start(Project(tmp_path / "project"))
        return Site(project, settings)

    yield open_site
    if project:
        print(project.report(lines=60))
