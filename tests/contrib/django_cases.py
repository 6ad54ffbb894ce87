"""Run by test_django.py, in a process of its own."""

from contextlib import suppress
from uuid import uuid4

import django
import pytest
from django.conf import settings
from django.db import connections, models, transaction
from django.db.models.signals import post_delete
from django.utils.functional import SimpleLazyObject

from celery_txsched import InvalidSchedule, StoreUnavailable
from celery_txsched.contrib.django import _watched, cancel_on_delete, on_commit

SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(INSTALLED_APPS=["tests.contrib"], DATABASES={"default": dict(SQLITE), "other": dict(SQLITE)})
django.setup()


class Base(models.Model):
    class Meta:
        abstract = True


class Team(Base):
    pass


class Member(Base):
    id = models.UUIDField(primary_key=True, default=uuid4)
    team = models.ForeignKey(Team, models.CASCADE, null=True)


class Guest(Member):
    class Meta:
        proxy = True


class Owner(Member):
    pass


for connection in connections.all():
    with connection.schema_editor() as editor:
        for model in (Team, Member, Owner):
            editor.create_model(model)


@pytest.fixture(autouse=True)
def _watch_members(schedules, monkeypatch):
    monkeypatch.setattr(_watched, "_watches", {})
    cancel_on_delete(schedules, Member)


def test_changes_wait_for_the_commit_and_keep_their_order(txsched, schedules, job, active):
    schedules.once("old", job, after=60)
    schedules.once("child", job, after=60, parents="p")
    arguments = [1]
    with transaction.atomic():
        later = on_commit(schedules)
        later.cancel("old")
        later.cancel_children("p")
        later.cancel("new")
        later.once("new", job.s(arguments), after=10)
        later.tenant("acme").recurring("report", job, every=3600)
        arguments.append(2)
        txsched.advance(5)
        assert active() == ["child", "old"]
    assert active() == ["new", "report"]
    assert schedules.tenant("acme").get("report")
    txsched.advance(10)
    assert [(run.args, run.due_at) for run in txsched.runs] == [([[1]], txsched.now)]


def test_without_a_transaction_on_that_database_a_change_is_stored_at_once(schedules, job, active):
    with transaction.atomic("other"):
        on_commit(schedules).once("default", job, after=1)
        on_commit(schedules, using="other").once("other", job, after=1)
        assert active() == ["default"]
    assert active() == ["default", "other"]


def test_a_rollback_takes_back_its_own_changes_only(schedules, job, active):
    later = on_commit(schedules)
    with transaction.atomic():
        later.once("outer", job, after=1)
        with transaction.atomic():
            later.once("released", job, after=1)
        with suppress(KeyError), transaction.atomic():
            with transaction.atomic():
                later.once("released, then rolled back", job, after=1)
            raise KeyError
    with suppress(KeyError), transaction.atomic():
        later.cancel("outer")
        raise KeyError
    assert active() == ["outer", "released"]


def test_bad_input_is_refused_at_the_call(schedules, job):
    later = on_commit(schedules)
    with transaction.atomic():
        with pytest.raises(InvalidSchedule, match="61"):
            later.recurring("a", job, cron="61 * * * *")
        with pytest.raises(InvalidSchedule, match="Save it first"):
            later.once("a", job, after=1, parents=[Member(id=None)])
        with pytest.raises(InvalidSchedule, match=r"cancel_on_delete\(schedules, Team\)"):
            later.once("a", job, after=1, parents=[Team.objects.create()])
    with pytest.raises(InvalidSchedule, match="model class"):
        cancel_on_delete(schedules, "contrib.Team")
    with pytest.raises(InvalidSchedule, match="function"):
        cancel_on_delete(schedules, Team, tenant="acme")
    with pytest.raises(InvalidSchedule, match=r"Schedules\(app\)"):
        on_commit(job)


@pytest.mark.parametrize(
    "delete",
    [
        pytest.param(lambda row: row.delete(), id="instance"),
        pytest.param(lambda row: Member.objects.filter(pk=row.pk).delete(), id="queryset"),
        pytest.param(lambda row: Guest.objects.get(pk=row.pk).delete(), id="proxy"),
        pytest.param(lambda row: row.team.delete(), id="cascade"),
    ],
)
@pytest.mark.parametrize("model", [Member, Owner])
def test_a_committed_deletion_cancels_in_every_tenant(schedules, job, active, model, delete):
    row = model.objects.create(team=Team.objects.create())
    schedules.once("none", job, after=1, parents=row)
    schedules.tenant("acme").recurring("acme", job, every=1, parents=[SimpleLazyObject(lambda: row)])
    schedules.tenant("zeta").once("zeta", job, after=1, parents=[row])
    schedules.once("unrelated", job, after=1, parents=[Member.objects.create()])
    with transaction.atomic():
        delete(row)
        assert len(active()) == 4
    assert active() == ["unrelated"]


def test_a_deletion_that_is_rolled_back_cancels_nothing(schedules, job, active):
    row = Member.objects.create()
    schedules.once("a", job, after=1, parents=[row])
    with transaction.atomic(), suppress(KeyError), transaction.atomic():
        row.delete()
        raise KeyError
    assert active() == ["a"]


def test_a_row_has_one_id_however_its_key_is_spelt(schedules, job):
    key = uuid4()
    receipt = schedules.once("a", job, after=1, parents=[Member(pk=key), Guest(pk=key.hex)])
    assert receipt.schedule.policy["parents"] == (f"contrib.member:{key}",)


def test_rows_of_two_databases_are_two_parents(schedules, job, active):
    key = uuid4()
    for database in ("default", "other"):
        schedules.once(database, job, after=1, parents=[Member.objects.using(database).create(pk=key)])
    Member.objects.using("other").filter(pk=key).delete()
    assert active() == ["default"]


def test_a_deletion_can_be_kept_to_the_rows_tenant(schedules, job, active):
    cancel_on_delete(schedules, Member, tenant=lambda row: "acme")
    row = Member.objects.create()
    for tenant in ("acme", "zeta"):
        schedules.tenant(tenant).once(tenant, job, after=1, parents=[row])
    row.delete()
    assert active() == ["zeta"]


def test_a_proxy_defined_later_is_watched_and_other_models_are_not():
    class Visitor(Member):
        class Meta:
            proxy = True

    assert post_delete.has_listeners(Visitor)
    assert not post_delete.has_listeners(Team)


def test_an_outage_after_the_commit_is_raised_or_logged(schedules, job, lose_redis, caplog):
    def sign_up(robust):
        with transaction.atomic():
            on_commit(schedules, robust=robust).once("a", job, after=1, parents=[Member.objects.create()])

    schedules.get("a")
    before = Member.objects.count()
    lose_redis()
    with pytest.raises(StoreUnavailable, match="committed, but placing schedule 'a' failed"):
        sign_up(robust=False)
    sign_up(robust=True)
    assert "placing schedule 'a' failed" in caplog.text
    assert Member.objects.count() == before + 2
