from datetime import timedelta

from drip import enrol, unsubscribe

READER = "reader@example.com"


def days_of(txsched, tenant):
    return [(run.started_at - txsched.runs[0].started_at).days for run in txsched.runs if run.tenant == tenant]


def test_each_tenant_runs_its_own_campaign_for_the_same_address(txsched, capsys):
    enrol("acme", READER)
    enrol("globex", READER)
    txsched.advance(timedelta(days=30))
    assert (days_of(txsched, "acme"), days_of(txsched, "globex")) == ([0, 2, 12], [0, 7])
    assert capsys.readouterr().out.splitlines()[-1] == f"acme to {READER}: Your trial is ending"


def test_enrolling_again_does_not_start_over(txsched):
    enrol("acme", READER)
    txsched.advance(timedelta(days=1))
    enrol("acme", READER)
    txsched.advance(timedelta(days=30))
    assert days_of(txsched, "acme") == [0, 2, 12]


def test_unsubscribing_from_one_tenant_leaves_the_other(txsched):
    enrol("acme", READER)
    enrol("globex", READER)
    txsched.advance(timedelta(days=1))
    unsubscribe("acme", READER)
    txsched.advance(timedelta(days=30))
    assert (days_of(txsched, "acme"), days_of(txsched, "globex")) == ([0], [0, 7])
