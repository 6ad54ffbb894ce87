from datetime import timedelta

from reports import subscribe


def test_each_customer_gets_it_at_their_own_nine_across_a_clock_change(txsched, capsys):
    txsched.now = "2027-03-06T00:00:00Z"
    subscribe("acme", "America/New_York")
    subscribe("globex", "Asia/Tokyo")
    txsched.advance(timedelta(weeks=2))
    assert capsys.readouterr().out.splitlines() == [
        "Report for globex, up to 2027-03-08 00:00 UTC",
        "Report for acme, up to 2027-03-08 14:00 UTC",
        "Report for globex, up to 2027-03-15 00:00 UTC",
        "Report for acme, up to 2027-03-15 13:00 UTC",
    ]


def test_saving_the_settings_again_changes_only_what_changed(txsched):
    outcomes = [subscribe("acme", zone).outcome for zone in ("Asia/Tokyo", "Asia/Tokyo", "Europe/Paris")]
    assert outcomes == ["created", "kept", "rescheduled"]


def test_a_report_more_than_a_day_late_is_left_out(txsched):
    txsched.now = "2027-03-06T00:00:00Z"
    subscribe("globex", "Asia/Tokyo")
    txsched.now = "2027-03-10T00:00:00Z"  # Everything was down until Wednesday.
    txsched.advance(timedelta(weeks=1))
    assert [run.status for run in txsched.runs] == ["missed", "succeeded"]
