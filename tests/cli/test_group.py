import re
import shlex
import subprocess
import sys

import click
import pytest
from celery import Celery

from celery_txsched.cli import txsched
from celery_txsched.testing.server import RedisServer

OWN_VERBS = "status list show history next add pause resume cancel delete trigger backfill diff doctor".split()  # noqa: SIM905
OWN_VERBS += "why edit revert move skip hold release retry dismiss delete-all".split()  # noqa: SIM905
HOSTILE = "[bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m \u202e\r\nforged"


def test_the_entry_point_brings_the_guard_and_nothing_heavy():
    script = """
import sys
from celery_txsched.cli import txsched
txsched.main(["--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    modules = set(done.stderr.split())
    assert not modules & {"redis", "rich", "msgspec", "croniter", "flower"}
    ours = {name for name in modules if name.startswith("celery_txsched.")}
    assert ours == {f"celery_txsched.{name}" for name in ("censor", "cli", "errors", "worker")}
    assert all(f"\n  {verb} " in done.stdout for verb in [*OWN_VERBS, "export", "import", "flower"])


@pytest.mark.parametrize("verb", OWN_VERBS)
def test_the_examples_in_the_help_parse(run_for, verb):
    page = run_for(None, verb, "--help").out
    examples = re.findall(r"celery -A app txsched (.*)", page.replace("\\\n", ""))
    assert examples
    for name, *args in map(shlex.split, examples):
        assert name == verb
        with txsched.get_command(click.Context(txsched), verb).make_context(verb, args) as context:
            assert "as_json" in context.params


def test_a_misspelt_verb_gets_a_suggestion(run_for):
    outcome = run_for(None, "stauts")
    assert outcome.status == 2 and "Did you mean 'status'?" in outcome.err


def test_a_wrong_setting_is_a_plain_message(run_for, shared_redis):
    app = Celery(broker=shared_redis.url, set_as_current=False)
    app.conf.txsched_namspace = "x"
    outcome = run_for(app, "list")
    assert outcome.status == 2 and "txsched_namespace" in outcome.err


def test_redis_being_down_has_its_own_status_and_shows_no_password(run_for):
    with RedisServer() as server:
        server.kill()
        app = Celery(broker=server.url.replace("//", "//:hunter2@"), set_as_current=False)
        outcome = run_for(app, "status", "--json")
    assert (outcome.status, outcome.out) == (3, "")
    assert "is unavailable" in outcome.err and "hunter2" not in outcome.err


def test_a_task_module_that_is_missing_is_a_plain_message(run_for, make_world):
    outcome = run_for(make_world(imports=["no_such_tasks"]).app, "diff")
    assert outcome.status == 2 and "no_such_tasks" in outcome.err


@pytest.mark.parametrize("columns", ["80", "200"])
def test_users_text_stays_text(cli, world, fail_jobs, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    tenant = ("--tenant", HOSTILE)
    fail_jobs(HOSTILE)
    outcomes = [cli("add", HOSTILE, "job", "--every=10", "--args", r'["\u001b[2J\u009b"]', "--by", HOSTILE, *tenant)]
    world.announce_worker(HOSTILE)
    world.run(10)
    for args in (["pause", "--note", HOSTILE], ["show"], ["show", "--json"], ["history"], ["trigger"], ["skip"]):
        outcomes.append(cli(*args, HOSTILE, *tenant))
    outcomes += [cli("list", *tenant), cli("list", "--json", *tenant), cli("status"), cli("show", HOSTILE)]
    outcomes += [
        cli("hold", "--note", HOSTILE, "--by", HOSTILE, *tenant),
        cli("release"),
        cli("show", HOSTILE, *tenant),
    ]
    outcomes += [cli("resume", "--dry-run", *tenant), cli("delete-all", "--dry-run", *tenant)]
    outcomes += [cli("doctor", "--timeout=1ms"), cli("next", HOSTILE)]
    for outcome in outcomes:
        printed = outcome.out + outcome.err
        assert printed.replace("\n", "").isprintable() and not re.search(r"^forged", printed, re.MULTILINE)
    assert r"[bold red]x[/] :smile: \x1b[2J" in outcomes[2].out
    assert outcomes[3].json["note"] == HOSTILE


@pytest.mark.parametrize("args", [["show", ""], ["show", "a", "--tenant="], ["list", "--prefix", "\udcff"]])
def test_text_that_can_be_no_id_is_refused(cli, args):
    outcome = cli(*args)
    assert outcome.status == 2 and outcome.err.startswith("Error: The ")


def test_the_verbs_are_listed_after_each_is_loaded():
    context = click.Context(txsched)
    verbs = txsched.list_commands(context)
    assert all(txsched.get_command(context, verb) for verb in verbs)
    assert txsched.list_commands(context) == verbs and "list" in verbs
