"""Importing the file that Celery's own beat wrote."""

import shutil
from datetime import datetime, timedelta, timezone

from celery.beat import PersistentScheduler
from celery.schedules import crontab, schedule

from tests.importers.conftest import command, daily_at, go_back, moved

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def test_entries_carry_on_from_their_last_run(make_present_world, tmp_path):
    cadences = {"waiting": DAY, "overdue": DAY, "cron": crontab(0, 0, "*", 1, 1), "removed": DAY}
    cadences["custom"] = schedule(2 * DAY, relative=True)
    entries = {name: {"task": "job", "schedule": cadence, "args": [name]} for name, cadence in cadences.items()}
    world = make_present_world(beat_schedule=entries, result_expires=None)
    stock = PersistentScheduler(world.app, schedule_filename=str(tmp_path / "schedule"))
    for name, entry in stock.schedule.items():
        entry.last_run_at = world.now - (DAY - timedelta(seconds=30) if name == "waiting" else 800 * DAY)
    stock.close()
    del world.app.conf.beat_schedule["removed"]
    files = {each: each.read_bytes() for each in tmp_path.iterdir()}

    assert moved(world, "stock-beat", tmp_path / "schedule", status=1)[None] == {"declared": 4, "left behind": 1}
    world.run(0)
    assert sorted(ran.args[0] for ran in world.ran) == ["cron", "custom", "overdue"]
    assert world.schedules.upcoming("waiting", 1) == [world.now + timedelta(seconds=30)]
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == files


def test_the_files_of_a_killed_beat_give_what_it_last_synced(make_present_world, tmp_path):
    world = make_present_world(beat_schedule={"daily": {"task": "job", "schedule": DAY}}, result_expires=None)
    (tmp_path / "live").mkdir()
    stock = PersistentScheduler(world.app, schedule_filename=str(tmp_path / "live" / "schedule"))
    stock.schedule["daily"].last_run_at = world.now - HOUR
    stock.sync()
    shutil.copytree(tmp_path / "live", tmp_path / "killed")
    stock.close()

    moved(world, "stock-beat", tmp_path / "killed" / "schedule")
    assert world.schedules.upcoming("daily", 1) == [world.now + DAY - HOUR]


def test_a_missing_file_is_an_error_and_is_not_created(world, tmp_path):
    result = command(world, "import", "--from", "stock-beat", tmp_path / "nothing")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "--schedule" in result.stderr


def test_the_way_back(make_present_world, tmp_path):
    now, path = datetime.now(timezone.utc), str(tmp_path / "schedule")
    slots = {"ran": now + 3 * HOUR, "waits": now - HOUR}
    entries = {name: {"task": "job", "schedule": crontab(*daily_at(at, timezone.utc))} for name, at in slots.items()}
    entries["custom"] = {"task": "job", "schedule": schedule(3 * DAY, relative=True)}
    world = make_present_world(beat_schedule=entries, result_expires=None, beat_schedule_filename=path)
    stock = PersistentScheduler(world.app, schedule_filename=path)
    for entry in stock.schedule.values():
        entry.last_run_at = now - 9 * DAY
    stock.close()
    world.now -= 2 * HOUR
    moved(world, "stock-beat")
    world.run(0)
    go_back(world, "stock-beat")

    stock = PersistentScheduler(world.app, schedule_filename=path)
    answers = {name: entry.is_due() for name, entry in stock.schedule.items()}
    stock.close()
    assert [name for name, (is_due, _) in answers.items() if is_due] == ["waits"]
    assert answers["ran"].next <= 3 * 3600
