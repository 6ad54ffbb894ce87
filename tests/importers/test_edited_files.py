"""Files that people have written or edited."""

import json
import re

import pytest

from tests.importers.conftest import command, export_of, imported, lines_of
from tests.support.apps import ROOT

GOOD = '{"id": "café", "task": "job", "every": 60, "args": ["é"]}'


def test_a_few_keys_are_enough(make_world):
    world = make_world(timezone="Asia/Tokyo")
    report = imported(
        world,
        [
            {"id": "once", "task": "job", "at": "2027-01-04 13:00:10+01:00", "args": ["once"], "tenant": None},
            {"id": "cron", "task": "job", "cron": "1 21 * * *", "kwargs": {"a": 1}, "tenant": "acme"},
            {"id": "every", "task": "job", "every": 45, "policy": {"max_runs": 2}},
            {"id": "grid", "task": "job", "every": 3600, "anchor": "2020-01-01T00:02:00Z"},
            {"id": "off", "task": "job", "delay": 5, "state": "paused"},
        ],
    )
    world.run(200)
    assert report["counts"] == {"created": 5}
    assert world.starts() == [10, 45, 60, 90, 120]
    assert world.schedules.recurring("every", world.job.s(), every=45, max_runs=2).outcome == "spent"


def test_the_manuals_lines_can_be_imported(world):
    sample = re.search(rb"```json\n(.*?)```", (ROOT / "docs" / "export.md").read_bytes(), re.DOTALL)[1]
    assert imported(world, sample)["counts"] == {"created": 3}


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{GOOD}\r\n".encode(),
        f"\n \t\n{GOOD}\r\r".encode(),
        f'{{"txsched_export": 1}}\n\ufeff{{"txsched_export": 1}}\n{GOOD}'.encode(),
        f"{GOOD}\r\n".encode("utf-16"),
        json.dumps(dict(reversed(json.loads(GOOD).items()))).encode(),
    ],
)
def test_editors_do_not_change_the_meaning(world, tmp_path, text):
    (tmp_path / "file").write_bytes(text)
    assert command(world, "import", tmp_path / "file").stdout == "1 created.\n"
    assert list(world.schedules.get("café").args) == ["é"]


BAD_LINES = [
    ('{"id": "a", "task": "job", "every": 60,}', "not JSON"),
    ("[1]", "not an object"),
    ('{"id": "a", "task": "job", "corn": "* * * * *"}', "Did you mean 'cron'?"),
    ('{"id": "a", "task": "job", "every": 5, "grace": 5}', 'inside "policy"'),
    ('{"id": "a", "task": "job", "every": 5, "policy": {"grase": 5}}', "Did you mean 'grace'?"),
    ('{"id": "a", "task": "job", "at": "2027-01-01T00:00:00"}', "has no time zone"),
    ('{"id": "a", "task": "job", "cron": "61 * * * *"}', "61"),
    ('{"id": "a", "task": "job", "cron": "* * * * *", "time_zone": "Europe/Pariss"}', "Europe/Paris"),
    ('{"id": "a", "task": "job"}', "exactly one of"),
    ('{"id": "a", "every": 5}', "`task`"),
    ('{"id": "a", "task": "job", "every": "5"}', "every is '5'"),
    ('{"id": "a", "task": "job", "every": 5, "every": 6}', "given twice"),
    ('{"id": "a", "task": "job", "every": 5, "note": "\\ud800"}', "surrogate"),
    ('{"id": "a", "task": "job", "every": 5, "args": [{"__type__": "x", "__value__": 1}]}', "register"),
    ('{"id": "a", "task": "job", "every": 5, "args": ["%s"]}' % ("x" * 3000), "txsched_max_payload"),
    ('{"id": "a", "task": "job", "every": 5, "args": %s}' % ("[" * 100_000), "nested"),
    ('{"id": "a", "task": "job", "every": 5, "history": [{"key": "k"}]}', "history"),
    ('{"id": "a", "task": "job", "every": 5, "\\u001b[2J": 1}', "\\x1b[2J"),
    (GOOD, "also on line 1"),
]


def test_each_bad_line_is_reported_before_anything_is_written(make_world):
    world = make_world(txsched_max_payload=2000)
    result = command(world, "import", "-", input="\n".join([GOOD, "", *(line for line, _ in BAD_LINES)]))
    *problems, last = result.stderr.splitlines()
    for number, (problem, (_, cause)) in enumerate(zip(problems, BAD_LINES, strict=True), start=3):
        assert problem.startswith(f"Line {number}: ") and cause in problem
    assert (result.exit_code, world.lasting_keys()) == (2, [])
    assert "Nothing was imported" in last


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD.encode("cp1252"), "Line 1: column 12 is not UTF-8"),
        (b'{"txsched_export": 2}\n' + GOOD.encode(), "Upgrade celery-txsched"),
        (b"junk\n" * 10_000, "after 20 were not checked"),
        (b"\n", "The file is empty"),
    ],
    ids=["legacy encoding", "newer", "junk", "empty"],
)
def test_unreadable_files(world, text, cause):
    result = command(world, "import", "-", input=text)
    assert (result.exit_code, world.lasting_keys()) == (2, [])
    assert cause in result.stderr


def test_a_dry_run_writes_nothing(world):
    result = command(world, "import", "-", "--dry-run", input=GOOD)
    assert "2027-01-04T12:01:00Z  café" in result.stdout
    assert world.lasting_keys() == []


@pytest.mark.parametrize("edit", [{"every": 40}, {"every": None, "cron": "40 * * * * *"}])
def test_an_edited_cadence_does_not_wait_for_the_former_due_time(make_world, world, edit):
    world.schedules.recurring("a", world.job.s(), every=86400)
    new = make_world()
    imported(new, [lines_of(export_of(world))["a"] | edit])
    new.run(45)
    assert new.starts() == [40]


@pytest.mark.parametrize(("edit", "starts"), [({"at": "2027-01-04T12:01:00Z"}, [60]), ({"state": "cancelled"}, [])])
def test_an_edit_overtakes_a_queued_run(make_world, world, edit, starts):
    world.schedules.once("a", world.job.s(), after=0)
    world.fire()
    new = make_world()
    imported(new, [lines_of(export_of(world))["a"] | edit])
    new.run(100)
    assert new.starts() == starts


def test_update_edits_a_live_store_and_winds_nothing_back(world):
    place, job = world.schedules, world.job
    place.once("spent", job.s("spent"), after=5)
    place.once("moved", job.s("moved"), after=500)
    place.once("same", job.s("x" * 2000), after=500)
    for name in ("edited", "paused", "cancelled"):
        place.recurring(name, job.s(name), every=10)
    lines = lines_of(export_of(world))
    lines["spent"]["args"] = lines["edited"]["args"] = ["new"]
    lines["moved"]["at"] = "2027-01-04T12:00:27Z"
    lines["paused"]["state"], lines["cancelled"]["state"] = "paused", "cancelled"
    world.run(25)
    world.ran.clear()

    assert imported(world, lines.values())["counts"] == {"kept": 6}
    assert imported(world, lines.values(), "--update")["counts"] == {"kept": 2, "updated": 4}
    assert imported(world, lines.values(), "--update")["counts"] == {"kept": 6}
    imported(world, [{"id": "paused", "task": "job", "every": 10}], "--update")
    world.run(10)
    assert (world.starts(), [ran.args for ran in world.ran]) == ([27, 30], [("moved",), ("new",)])


def test_a_line_can_not_take_a_declared_id(make_world):
    world = make_world(beat_schedule={"café": {"task": "job", "schedule": 5}})
    (result,) = imported(world, GOOD.encode(), status=1)["schedules"]
    assert "The code declares this id" in result["note"]
    assert world.schedules.get("café") is None


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"options": {"eta": "2030-01-01T00:00:00Z"}}, 'the option "eta"'),
        ({"options": {"task_id": "x"}}, 'the option "task_id"'),
        ({"note": "x" * 501}, "longer than 500 bytes"),
    ],
)
def test_a_line_is_held_to_the_limits_of_the_python_api(world, keys, cause):
    result = command(world, "import", "-", input=json.dumps({"id": "a", "task": "job", "every": 5, **keys}))
    assert result.exit_code == 2 and cause in result.stderr
