"""One-shots wait in the store, never in the broker or a worker."""

from datetime import datetime, timedelta, timezone

import redis

from tests.support.fleet import Fleet


def test_a_one_shot_stays_out_of_the_broker_until_it_is_due_and_an_overdue_one_runs_now(project, private_redis):
    fleet = Fleet(project, broker_transport_options={"visibility_timeout": 1}, task_acks_late=True)
    for _ in range(2):
        fleet.add_worker(pool="solo")
    fleet.start(pool="solo")

    later = fleet.schedules.once("later", fleet.call("job", "later"), after=4).schedule
    fleet.schedules.once("overdue", fleet.call("job", "overdue"), at=datetime.now(timezone.utc) - timedelta(seconds=1))
    with redis.Redis.from_url(private_redis.url) as broker:
        (overdue,) = fleet.runs("overdue")
        project.wait_until(lambda: not broker.exists("celery", "unacked"), "the broker to be empty")
    (run,) = fleet.runs("later")
    fleet.drain()

    (message,) = fleet.messages(run.key)
    assert message["at"] >= later.next_due_at.timestamp() and message["headers"]["eta"] is None
    assert overdue.status == run.status == "succeeded"
    assert len(fleet.starts("later")) == len(fleet.starts("overdue")) == 1


def test_one_shots_outlive_every_beat_and_worker(project):
    fleet = Fleet(project).start()
    names = [f"shot{number}" for number in range(20)]
    # The queue is one that only the next worker serves, so no run can be in hand when this one is killed.
    for number, name in enumerate(names):
        fleet.schedules.once(name, fleet.call("job", name).set(queue="shots"), after=0 if number < 10 else 1.5)
    project.ledger.wait_for("published", 10)

    fleet.beat.kill()
    fleet.worker.kill()
    fleet.start("--queues=shots,celery")

    assert {name: fleet.statuses(name) for name in names} == {name: ["succeeded"] for name in names}
    fleet.drain("shots")
    assert [len(fleet.starts(name)) for name in names] == [1] * 20
