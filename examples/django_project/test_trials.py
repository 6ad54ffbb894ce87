from datetime import timedelta

from django.db import transaction
from trials.models import Account
from trials.services import sign_up, upgrade


def plans():
    return list(Account.objects.order_by("pk").values_list("plan", flat=True))


def test_a_trial_ends_unless_it_is_upgraded_and_is_later_deleted(txsched):
    txsched.now = "2027-01-10T00:00:00Z"
    sign_up("idle@example.com")
    upgrade(sign_up("keen@example.com"))
    txsched.advance(timedelta(days=14))
    assert plans() == ["expired", "paid"]
    assert len(txsched.runs) == 1
    txsched.advance(timedelta(days=14))
    assert plans() == ["paid"]


def test_a_sign_up_that_is_rolled_back_schedules_nothing(txsched):
    with transaction.atomic():
        sign_up("idle@example.com")
        transaction.set_rollback(True)
    assert list(txsched.schedules.find(prefix="trial-end:")) == []


def test_deleting_the_account_cancels_its_schedule(txsched):
    sign_up("idle@example.com").delete()
    assert [each.state for each in txsched.schedules.find(prefix="trial-end:")] == ["cancelled"]
