"""The options that choose schedules, for ``list`` and for the verbs that change many at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import click

from celery_txsched.cli.common import options, say_warning, tenant_option
from celery_txsched.protocol.policy import limit_name
from celery_txsched.protocol.record import Record
from celery_txsched.service import summaries, wording
from celery_txsched.service.ids import checked_parent, checked_tenant, checked_text, known_id
from celery_txsched.service.search import STATES, Search
from celery_txsched.store.queries import Stored

filter_options = options(
    click.option("--state", type=click.Choice([*STATES, "failing"]), help="Only those in this state."),
    click.option("--failing", is_flag=True, help="Only those that count as failing."),
    click.option("--declared", is_flag=True, help="Only those that come from code."),
    click.option("--prefix", metavar="TEXT", help="Only ids that begin with this."),
    click.option("--search", metavar="TEXT", help="Only ids that contain this, in any letter case."),
    click.option("--parent", metavar="ID", help="Only the children of this parent."),
    click.option("--waiting-for", metavar="LIMIT", help="Only those with a run in line for this limit."),
    tenant_option,
    click.option("--all-tenants", is_flag=True, help="Every tenant's, and those of none."),
)


@dataclass(frozen=True)
class Filters:
    """The values of `filter_options`."""

    state: str | None
    failing: bool
    declared: bool
    prefix: str | None
    search: str | None
    parent: str | None
    waiting_for: str | None
    tenant: str | None
    all_tenants: bool

    @property
    def are_narrowing(self) -> bool:
        """Whether any condition is given, besides whose schedules are meant."""
        texts = self.state, self.prefix, (self.search or "").strip(), self.parent, self.waiting_for
        return self.failing or self.declared or any(texts)

    def as_search(self) -> Search:
        return Search(
            tenant=chosen_tenant(self.tenant, self.all_tenants),
            all_tenants=self.all_tenants,
            state=None if self.state == "failing" else self.state,
            prefix=known_id(self.prefix) if self.prefix else "",
            parent=None if self.parent is None else checked_parent(self.parent),
            failing=self.failing or self.state == "failing",
            declared=self.declared,
            text=checked_text(self.search, "search") if self.search else "",
            waiting_for=None if self.waiting_for is None else limit_name(self.waiting_for),
        )


def chosen_tenant(tenant: str | None, all_tenants: bool) -> str | None:
    if all_tenants and tenant is not None:
        raise click.UsageError("--tenant and --all-tenants contradict each other. Give one of them.")
    return checked_tenant(tenant)


class Unreadable(Counter[str]):
    """How many records were passed over, by the reason why they can't be read."""

    def readable(self, found: Iterator[Stored]) -> Iterator[Record]:
        for each in found:
            if each.record is not None:
                yield each.record
            elif each.problem is not None:
                self[summaries.why_unreadable(each.problem)] += 1

    def warn(self, consequence: str) -> None:
        for reason, count in self.items():
            say_warning(f"{consequence}: {wording.counted(count, 'schedule')} that {reason}")
