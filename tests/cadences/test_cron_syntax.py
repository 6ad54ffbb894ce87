import random
from datetime import datetime, timezone

import pytest

from celery_txsched.cadences.cron.expression import parsed
from celery_txsched.cadences.cron.search import next_match
from celery_txsched.errors import CadenceError

NOW = datetime(2027, 1, 1, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("expression", "hint"),
    [
        ("H * * * *", "hashed value.*jitter="),
        ("H(0-29)/10 * * * *", "hashed value"),
        ("0 r * * *", "random value.*jitter="),
        ("*/90 * * * *", "larger than the minute field.*every="),
        ("*/0 * * * *", "step of 1 or more"),
        ("@reboot", "beat_init"),
        ("@every 5m", "every="),
        ("@fortnightly", "one of @hourly"),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "time_zone="),
        ("0 9 * * * /usr/bin/backup", "'/usr/bin/backup'.*trailing command"),
        ("0 9 * * MON root run-parts --report /etc/cron.daily", "trailing command"),
        ("0 0 9 * * ? report.sh", "'report.sh'.*trailing command"),
        ("@daily backup", "trailing command"),
        pytest.param("0," * 10**6 + "0 * * * *", "1,024 characters", id="long"),
        ("", "0 fields"),
        ("0 9 * *", "4 fields"),
        ("* * * * * * * *", "8 fields"),
        ("0 12 * * * 2027", "seconds come first"),
        ("? * * * *", "stand alone"),
        ("1,,2 * * * *", "extra comma"),
        ("0 0 * * L", "5L"),
        ("0 0 * * 1#6", "#1 to #5"),
        ("0 0 32W * *", "1 to 31"),
        ("0 0 * * 8", "0 to 7, or SUN to SAT"),
        ("0 0 0 * * * 2030-2027", "backwards"),
        ("0 0 0 * * * 2100", "1970 to 2099"),
        ("٣ * * * *", "minute field can't hold"),
        ("\x1b[2J * * * *", "minute field can't hold"),
        (None, "NoneType"),
        (["0 9 * * *"], "list"),
    ],
)
def test_each_refusal_has_its_hint(expression, hint):
    for attempt in (lambda: next_match(expression, "UTC", "cron", NOW), lambda: parsed(expression, "cron")):
        with pytest.raises(CadenceError, match=hint) as caught:
            attempt()
        assert caught.value.kind == "invalid"
        assert caught.value.message.isprintable() and len(caught.value.message) < 400


@pytest.mark.parametrize(
    ("zone", "dialect", "after", "hint"),
    [
        ([], "cron", NOW, "IANA"),
        ("UTC", "quartz", NOW, "dialect"),
        ("UTC", "cron", NOW.replace(tzinfo=None), "aware datetime"),
        ("UTC", "cron", None, "aware datetime"),
    ],
)
def test_the_other_arguments_are_checked(zone, dialect, after, hint):
    with pytest.raises(CadenceError, match=hint):
        next_match("* * * * *", zone, dialect, after)


def test_white_space_and_case_mean_nothing():
    assert parsed(" 0\t9  l jan\u00a0mon-Fri\n", "cron") == parsed("0 9 L JAN MON-FRI", "cron")
    assert parsed(" @DAILY ", "cron") == parsed("0 0 * * *", "cron")
    assert parsed("0" + " " * 1016 + "9 * * *", "cron") == parsed("0 9 * * *", "cron") != parsed("@daily", "cron")


def test_any_text_gives_an_occurrence_or_a_cadence_error():
    rng = random.Random(1)
    pieces = [*"**,,-/#?LW0123571", "31", "MON", "feb", "2030", "²", "\0", "@", "_"]
    outcomes = set()
    for _ in range(4000):
        fields = ["*"] * rng.randint(5, 7)
        for _ in range(2):
            fields[rng.randrange(len(fields))] = "".join(rng.choices(pieces, k=rng.randint(1, 3)))
        try:
            assert next_match(" ".join(fields), "Europe/London", "cron", NOW) > NOW
            outcomes.add("found")
        except CadenceError as error:
            outcomes.add(error.kind)
    assert outcomes >= {"found", "invalid"}
