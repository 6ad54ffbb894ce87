from datetime import timedelta

from accounts import on_activity, on_payment


def test_an_idle_account_is_reminded_and_then_closed(txsched, capsys):
    on_activity(7, txsched.now)
    txsched.advance(timedelta(days=29))
    assert capsys.readouterr().out == "Reminded user 7\n"
    txsched.advance(timedelta(days=1))
    assert capsys.readouterr().out == "Closed account 7\n"


def test_coming_back_starts_the_count_again(txsched):
    start = txsched.now
    on_activity(7, start)
    txsched.advance(timedelta(days=25))
    on_activity(7, txsched.now)
    txsched.advance(timedelta(days=365))
    days = [(run.schedule_id, (run.started_at - start).days) for run in txsched.runs]
    assert days == [("reminder:7", 23), ("reminder:7", 48), ("closure:7", 55)]


def test_paying_stops_that_accounts_work_only(txsched):
    on_activity(7, txsched.now)
    on_activity(8, txsched.now)
    on_payment(7)
    txsched.advance(timedelta(days=30))
    assert [run.schedule_id for run in txsched.runs] == ["reminder:8", "closure:8"]
