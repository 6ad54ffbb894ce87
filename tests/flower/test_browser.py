"""The real command, a real worker with beat, and Chromium. They are dear to start, so one test walks through it all."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from celery_txsched import Schedules
from celery_txsched.testing.server import RedisServer
from tests.support.projects import Project
from tests.support.waiting import TIMEOUT

TASKS = """
    @app.task
    def tick(name):
        record("tick", name=name)
"""
ODD_ID = "../<b>odd</b> & co"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
    with RedisServer() as server, Project(tmp_path, broker_url=server.url) as project:
        yield project
        print(project.report())


@pytest.fixture
def page():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "Chromium is not on PATH. `make test` installs it."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        page = browser.new_page(http_credentials={"username": "ops", "password": "secret"})
        page.set_default_timeout(TIMEOUT * 1000)
        expect.set_options(timeout=TIMEOUT * 1000)
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert errors == []


@pytest.mark.browser
@pytest.mark.timeout(300)
def test_someone_on_call_finds_and_stops_trouble(project, page):
    app = project.write_app(
        TASKS,
        beat_schedule={
            "mail": {"task": "tasks.tick", "schedule": 1, "args": ["mail"]},
            "witness": {"task": "tasks.tick", "schedule": 1, "args": ["witness"]},
            "misspelt": {"task": "tasks.tikc", "schedule": 2},
        },
    )
    options = ["--address=127.0.0.1", "--port=0", "--url-prefix=ops", "--basic-auth=ops:secret"]
    flower = app.spawn("flower", "txsched", "flower", *options, ready_lines=["Visit me at"], wait=False)
    app.worker("-B", pool="solo", wait=False)
    client = app.client()
    schedules = Schedules(client)
    schedules.tenant("a/b").once(ODD_ID, client.signature("tasks.tick", ["odd"]), after=3600)
    project.wait_ready()
    project.ledger.wait_for("tick", 1, name="mail")

    def row(name):
        return page.locator("#tx-list tr", has=page.get_by_role("link", name=name, exact=True))

    def ticks(name):
        return len(project.ledger.entries("tick", name=name))

    def answer(button):
        page.get_by_role("dialog").get_by_role("button", name=button).click()

    page.goto(re.search(r"Visit me at (\S+)", flower.logs())[1] + "tasks")
    page.get_by_role("link", name="Schedules").click()
    expect(row("misspelt").locator(".tx-state")).to_contain_text("failing")
    expect(row("misspelt").locator(".tx-danger")).to_contain_text("tasks.tikc")

    row("mail").get_by_role("button", name="Pause").click()
    page.get_by_label("Note").fill("bouncing <i>badly</i>")
    answer("Pause")
    expect(row("mail").locator(".tx-state")).to_have_text("paused")
    expect(row("mail")).to_contain_text(re.compile("Paused by ops, .*: bouncing <i>badly</i>"))
    # The one worker runs in turn, so by the witness's next tick a run that had begun is over.
    project.ledger.wait_for("tick", ticks("witness") + 1, name="witness")
    stopped_at = ticks("mail")
    project.ledger.wait_for("tick", ticks("witness") + 3, name="witness")
    assert ticks("mail") == stopped_at

    row("mail").get_by_role("button", name="Resume").click()
    project.ledger.wait_for("tick", stopped_at + 1, name="mail")
    schedules.pause("witness", "from elsewhere")
    expect(row("witness")).to_contain_text("from elsewhere")

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    row(ODD_ID).get_by_role("link", name=ODD_ID).click()
    page.wait_for_url(re.compile("/ops/schedules/show"))
    page.get_by_role("button", name="Cancel schedule").click()
    expect(page.get_by_role("dialog")).to_contain_text(ODD_ID)
    answer("Go back")
    page.get_by_role("button", name="Trigger").click()
    answer("Trigger")
    expect(page.locator("#tx-history")).to_contain_text("succeeded")
    assert (ticks("odd"), schedules.tenant("a/b").get(ODD_ID).state) == (1, "active")
    page.get_by_role("button", name="Cancel schedule").click()
    answer("Cancel schedule")
    expect(page.locator("#tx-heading .tx-badge")).to_have_text("cancelled")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    flower.kill()
    expect(page.locator("#tx-page")).to_have_class(re.compile("tx-stale"))
