import pytest
from celery import Celery


@pytest.fixture
def preview(run_for):
    """The app's broker is no Redis, so any use of the store would be refused."""
    app = Celery(broker="memory://", set_as_current=False)
    app.conf.timezone = "Europe/Berlin"
    return lambda *args: run_for(app, "next", *args)


def test_it_explains_and_previews_in_the_apps_zone(preview):
    outcome = preview("0 9 * * MON", "--from", "2027-01-01T00:00Z", "--count", 2)
    assert outcome.out.startswith("At 09:00, on Monday (Europe/Berlin)\n")
    assert outcome.line("Mon").startswith("Mon 2027-01-04 09:00:00 CET")
    report = preview("0 9 * * MON", "--from=2027-01-01T00:00Z", "--count=1", "--time-zone=asia/tokyo", "--json").json
    assert report["time_zone"] == "Asia/Tokyo"
    assert report["times"] == [
        {"at": "2027-01-04T00:00:00.000Z", "local": "2027-01-04T09:00:00+09:00", "clock_change": 0, "note": None}
    ]


def test_a_skipped_time_is_marked(preview):
    times = preview("30 2 * * *", "--from=2027-03-27T00:00Z", "--count=3", "--json").json["times"]
    assert [each["clock_change"] for each in times] == [0, 3600, 0]
    assert times[1]["note"] == "Clocks went forward 1 h. Its time was skipped, so it runs as the gap ends."
    assert preview("0 9 * * *", "--from=2027-03-27T12:00Z", "--json").json["times"][0]["note"] == (
        "Clocks went forward 1 h."
    )


def test_a_repeated_time_is_marked(preview):
    times = preview("0 * * * *", "--from=2027-10-30T23:30Z", "--count=3", "--json").json["times"]
    assert [each["note"] for each in times] == [
        "First pass of a repeated time.",
        "Clocks went back 1 h. Second pass of a repeated time.",
        None,
    ]


def test_an_expression_that_runs_out_says_so(preview):
    outcome = preview("0 0 0 1 1 * 2030", "--from=2027-01-01T00:00Z")
    assert outcome.status == 0 and outcome.out.endswith("It has no times after these.\n")


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (["61 * * * *"], "is invalid"),
        (["0 0 30 2 *"], "never comes"),
        (["0", "9", "app.py", "app.py", "MON"], "Quote the expression"),
        (["nightly"], "txsched show"),
        (["@daily", "--time-zone", "Europe/Berln"], "Europe/Berlin"),
        (["@daily", "--from", "2027-01-01 10:00"], "has no time zone"),
        (["* " * 10_000], "longer than"),
    ],
)
def test_mistakes(preview, args, hint):
    outcome = preview(*args)
    assert (outcome.status, outcome.out) == (2, "") and hint in outcome.err
