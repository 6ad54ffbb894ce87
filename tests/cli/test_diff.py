from celery.beat import BeatLazyFunc
from celery.schedules import crontab

from celery_txsched import periodic


def entry(schedule=60, **rest):
    return {"task": "job", "schedule": schedule, **rest}


def deploy(world, former=None):
    if former:
        former.close()
    return world.new_beat(world.app.conf.beat_schedule)


def test_it_foretells_a_deploy(run_for, make_world):
    world = make_world(result_expires=None)
    world.app.conf.beat_schedule = {"same": entry(), "slower": entry(args=[1]), "gone": entry()}
    old = deploy(world)
    world.schedules.once("run-time", world.job.s(), after=60)
    world.schedules.pause("slower")
    world.app.conf.beat_schedule = {"same": entry(), "slower": entry(120, args=[2]), "new": entry(crontab(0, 2))}

    outcome, report = run_for(world.app, "diff"), run_for(world.app, "diff", "--json", "--exit-code")

    assert (outcome.status, report.status, report.json["unchanged"]) == (0, 1, 1)
    gone, new, slower = report.json["differences"]
    assert [(each["action"], each["id"]) for each in (gone, new)] == [("retire", "gone"), ("add", "new")]
    assert list(slower["fields"]) == ["cadence", "args"] and slower["fields"]["args"] == {"old": [1], "new": [2]}
    assert slower["note"] == "It stays paused."
    assert outcome.line("change") == "change slower cadence: Every 1 min -> Every 2 min"
    assert outcome.out.endswith("1 to add, 1 to change, 1 to retire; 1 unchanged.\n")

    deploy(world, old)
    after = run_for(world.app, "diff", "--exit-code")
    assert after.status == 0 and "would change nothing: 3 declared schedules" in after.out
    world.app.conf.beat_schedule["gone"] = entry()
    assert run_for(world.app, "diff").line("restore") == "restore gone job: Every 1 min"


def test_an_id_that_is_taken_at_run_time_fails_it(cli, world):
    world.schedules.recurring("taken", world.job.s(), every=60)
    world.app.conf.beat_schedule = {"taken": entry()}
    outcome = cli("diff")
    assert outcome.status == 1 and outcome.line("conflict").startswith("conflict taken")


def test_a_change_that_is_not_stored_and_a_cancelled_schedule_are_explained(cli, world):
    world.app.conf.beat_schedule = {"lazy": entry(args=[BeatLazyFunc(str, 1)])}
    deploy(world)
    world.schedules.cancel("lazy")
    world.app.conf.beat_schedule = {"lazy": entry(args=[BeatLazyFunc(str, 2)])}
    assert "only beat's code can evaluate has changed. It was cancelled, and starts again." in cli("diff").out


def test_decorators_count(cli, world):
    periodic(every=60, id="decorated", jitter=5)(world.job)
    assert cli("diff").line("add decorated") == "add decorated job: Every 1 min"
