"""Whether each outbox that this app lists is being relayed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

from celery_txsched.cli.doctor.finding import Finding
from celery_txsched.errors import SettingsError
from celery_txsched.service.health import MAX_LAG, Health
from celery_txsched.service.outbox.databases import open_database, outboxes_of
from celery_txsched.service.outbox.troubles import outbox_troubles
from celery_txsched.store.store import Store


def findings(store: Store, health: Health) -> Iterator[Finding]:
    for trouble in outbox_troubles(health.outboxes, health.now, max(MAX_LAG, 2 * store.settings.poll_period)):
        yield Finding("error", *trouble)
    reported = {each.name for each in health.outboxes}
    for listed in outboxes_of(store.settings):
        try:
            with closing(open_database(listed)) as database:
                if health.beats and database.name not in reported:
                    fix = "Give the beats this release and the same txsched_outboxes. Its rows wait until then."
                    yield Finding("error", "outbox-unrelayed", f"No beat relays the outbox {database.name!r}.", fix)
        except SettingsError as error:
            yield Finding("error", "outbox-unrelayed", str(error), "Correct txsched_outboxes.")


def in_release_1_0(store: Store) -> Iterator[Finding]:
    if outboxes_of(store.settings):
        problem = "Release 1.0 has no outbox: it can't import the calls, and would never deliver their rows."
        fix = "Use on_commit, wait until `txsched outbox` shows no rows, and take the app out of INSTALLED_APPS."
        yield Finding("error", "no-outbox", problem, fix)
