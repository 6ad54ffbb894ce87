"""Importing the file that Celery's own beat wrote."""

from datetime import timedelta

from celery.beat import PersistentScheduler
from celery.schedules import crontab, schedule

from tests.importers.conftest import command, moved

DAY = timedelta(days=1)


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


def test_a_missing_file_is_an_error_and_is_not_created(world, tmp_path):
    result = command(world, "import", "--from", "stock-beat", tmp_path / "nothing")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "--schedule" in result.stderr
