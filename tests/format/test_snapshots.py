"""The snapshots leave nothing out, so the tests of each release speak for all that it could store."""

import re
from base64 import b64decode
from importlib import metadata

from msgspec import msgpack

from celery_txsched.protocol.features import RELEASES, SUPPORTED
from celery_txsched.service import commands
from tests.format.future import HEADER
from tests.format.snapshot import Snapshot, directory_of

SNAPSHOT = Snapshot("2.0")


def test_that_of_2_0_has_every_feature_and_each_new_kind_of_key():
    needs, ext_keys = set(), set()
    for name, dumped in SNAPSHOT.keys.items():
        if "}:s:" in name:
            value = b64decode(dumped["string"])
            version, _, length = HEADER.unpack_from(value)
            body = msgpack.decode(value[HEADER.size :][:length])
            needs |= {"format-2", *body[0]} if version == 2 else set()
            ext_keys |= {key.partition(":")[0] for key in (body[1] if version == 2 else dict(*body[23:]))}
    kinds = {re.sub(r"^l:\w+", "l", name[4:]) for name in SNAPSHOT.keys}
    assert needs | (kinds & {"holds"}) == RELEASES["2.0"]
    assert ext_keys == {need[4:] for need in needs if need.startswith("ext:")} | {
        *("ended", "put-off", "revision", "silence")
    }
    assert kinds >= {
        *(f"l:{kind}" for kind in ("line", "turns", "stalled", "permits", "unstarted", "orphans", "starts", "fence")),
        *(f"calendars{kind}" for kind in ("", ":days", ":ends", ":names", ":walks")),
        *("l:ballot", "limited", "limits", "limits:declared", "holds:past", "shelved:*", "shelved:timed:", "expected"),
        *("alerts", "alerts:wanted", "outages", "outages:open", "outboxes", "clock", "gaps", "lacking", "manifests"),
    }


def test_a_release_that_is_out_gains_no_feature_and_no_command():
    """Whoever adds one raises the package's version, and that release's snapshot must have it."""
    release = ".".join(metadata.version("celery-txsched").split(".")[:2])
    assert all(features <= SUPPORTED for features in RELEASES.values())
    assert all((directory_of(each) / "redis.json").exists() for each in RELEASES)
    if release in RELEASES:
        assert RELEASES[release] == SUPPORTED
        lines = (directory_of(release) / "outbox_rows.txt").read_text().splitlines()[1:]
        kept = [msgpack.decode(bytes.fromhex(line.split()[1]))["command"] for line in lines]
        # Only the executor makes a `SwapContext`.
        assert {(each["type"], name) for each in kept for name in each} >= {
            (kind.__struct_config__.tag, name)
            for kind in commands.kinds()
            if kind is not commands.SwapContext
            for name in kind.__struct_fields__
        } - {("move", "after")}  # A row has the time itself.
