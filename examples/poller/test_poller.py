from datetime import timedelta
from unittest.mock import patch

import poller


def minutes_and_cursors(txsched):
    start = txsched.runs[0].started_at
    return [((run.started_at - start) // timedelta(minutes=1), run.kwargs.get("cursor", 0)) for run in txsched.runs]


def test_it_pages_through_the_backlog_and_then_polls_hourly(txsched, capsys):
    txsched.advance(timedelta(hours=2))
    assert minutes_and_cursors(txsched) == [(0, 0), (0, 2), (0, 4), (60, 5), (120, 5)]
    assert capsys.readouterr().out.splitlines() == [f"New item: {item}" for item in poller.FEED]


def test_after_a_failure_it_tries_the_same_page_in_ten_minutes(txsched):
    with patch("poller.fetch", side_effect=[["one", "two"], ConnectionError, ["three"], []]):
        txsched.advance(timedelta(minutes=70))
    assert minutes_and_cursors(txsched) == [(0, 0), (0, 2), (10, 2), (70, 3)]
    assert [run.status for run in txsched.runs] == ["succeeded", "failed", "succeeded", "succeeded"]
