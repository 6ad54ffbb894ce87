"""The one search for schedules, which every face uses: all that match, a page of them, or one by its name."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple, get_args

from celery_txsched.errors import InvalidSchedule, shown
from celery_txsched.protocol.condition import is_declared, is_failing
from celery_txsched.protocol.policy import limit_name, one_of
from celery_txsched.protocol.record import Record
from celery_txsched.rules.schedule import ScheduleState, settled
from celery_txsched.service.ids import checked_text
from celery_txsched.store import queries
from celery_txsched.store.queries import START, Cursor, Name, Selection, Stored
from celery_txsched.store.store import Store

logger = logging.getLogger("celery_txsched")

STATES: tuple[str, ...] = get_args(ScheduleState)
# What a page of schedules can be narrowed to.
FILTERS = ("failing", "late", *STATES, "declared")
PAGE_SIZE = 50
LATE_AFTER = timedelta(seconds=10)
# No index serves a part of an id, so a search for one looks through the ids, this many in a step.
MOST_SCANNED = 10_000

# Under several conditions, only a record tells whether it matches.
_MOST_READ_FOR_A_PAGE = 500
# A hop is one page of the index.
_MOST_HOPS_FOR_OWNERS = 100
_MOST_DECLARED_NEIGHBOURS = 1000
_NEIGHBOURS_PER_PREFIX = 100


class Progress(NamedTuple):
    """How many ids a search has looked through, and of how many."""

    done: int
    total: int

    def __str__(self) -> str:
        return f"Looked through {self.done:,} of {self.total:,} schedules"


@dataclass(frozen=True)
class Search(Selection):
    """The schedules that meet every condition, by tenant and id."""

    # Any part of the id, in any letter case. Space around it is ignored.
    text: str = ""
    # Among the `MOST_SCANNED` that have waited longest for a beat.
    late: bool = False
    # The name of a limit: among the first `MOST_SCANNED` runs in its line.
    waiting_for: str | None = None

    def matches(self, record: Record) -> bool:
        return (
            self.state in (None, record.state)
            and record.id.startswith(self.prefix)
            and self._folded_text in record.id.casefold()
            and (self.among is None or record.tenant in self.among)
            and (self.parent is None or self.parent in record.policy.parents)
            and (not self.failing or is_failing(record))
            and (not self.declared or is_declared(record))
            and not (self.unsettled and settled(record))
        )

    def ids(self, store: Store, on_step: Callable[[Progress], object] | None = None) -> Iterator[list[Name]]:
        """Pages of (tenant, id), from the index alone. Under several conditions, some may not match.

        ``on_step`` hears how far a search for text has come, after each step but the last.
        """
        if not (self._folded_text or self.late or self.waiting_for):
            yield from queries.name_pages(store, self)
            return
        after: Cursor | None = START
        while after is not None:
            found, after = self.step(store, after, MOST_SCANNED)
            yield from (found[start : start + queries.PAGE_SIZE] for start in range(0, len(found), queries.PAGE_SIZE))
            if on_step is not None and after is not None:
                on_step(self.progress(store, after))

    def step(self, store: Store, after: Cursor, most: int) -> tuple[list[Name], Cursor | None]:
        """Of the next ``most`` names, those that have the text; and where to go on, unless those were the last."""
        end = None
        if self.waiting_for is not None:
            ahead = _past(after, queries.names_waiting(store, self, self.waiting_for, MOST_SCANNED))
        elif self.late:
            ahead = _past(after, self.ids_due_first(store, store.now() - LATE_AFTER, MOST_SCANNED))
        elif len(ahead := queries.names(store, self, after=after, most=most + 1)) > most:
            ahead, end = ahead[:most], Cursor.after(ahead[most - 1])
        text = self._folded_text
        return [name for name in ahead if text in name.id.casefold()], end

    def progress(self, store: Store, after: Cursor) -> Progress:
        total = self.count(store)
        return Progress(max(total - queries.count(store, self, after=after), 0), total)

    def first_ids(self, store: Store, most: int) -> list[Name]:
        return queries.names(store, self, most=most)

    def ids_due_first(self, store: Store, until: datetime, most: int) -> list[Name]:
        return queries.names_due_first(store, self, until, most)

    def count(self, store: Store) -> int:
        """How many the index has: the text, and all conditions but the narrowest, may leave fewer."""
        return queries.count(store, self)

    def leaves_tenants_out(self, store: Store) -> bool:
        """Whether no tenant was chosen, though some have schedules that may match."""
        if self.tenant is not None or self.all_tenants:
            return False
        # Across tenants the index can't count by prefix, so neither side does.
        return replace(self, all_tenants=True).count(store) > self.within(None).count(store)

    def records(self, store: Store) -> Iterator[Record]:
        """The first that can't be read is logged. A caller that can say more uses `stored`."""
        has_warned = False
        for each in self.stored(store):
            if each.record is not None:
                yield each.record
            elif not has_warned:
                has_warned = True
                logger.warning("A search leaves out what it can't read. %s", each.problem)

    def first_records(self, store: Store, most: int) -> list[Record]:
        return list(filter(self.matches, queries.records_of(store, self.first_ids(store, most))))

    def stored(self, store: Store, on_step: Callable[[Progress], object] | None = None) -> Iterator[Stored]:
        """The records that match, and those that may match but can't be read."""
        for page in self.ids(store, on_step):
            for each in queries.stored_under(store, page):
                if self._may_match(each):
                    yield each

    def stored_without_fail(self, store: Store) -> Iterator[Stored]:
        """As `stored`, for a backup: it also gives names whose record is gone, and raises if the store is wiped."""
        for page in queries.whole_name_pages(store, self):
            for each in queries.stored_under(store, page):
                if self._may_match(each):
                    yield each
                elif not each.stamp and self._lists(store, each.name):
                    # A deletion takes the index entry too. Either it has been placed again since, or it was evicted.
                    yield from queries.stored_under(store, [each.name])

    def within(self, tenant: str | None, prefix: str = "") -> Search:
        return replace(self, tenant=tenant, all_tenants=False, prefix=prefix)

    def only_of(self, tenants: Iterable[str | None]) -> Search:
        """For a user who may see only these tenants. None stands for the schedules of no tenant."""
        among = frozenset(tenants)
        return replace(self, all_tenants=True, among=among if self.all_tenants else among & {self.tenant})

    @property
    def _folded_text(self) -> str:
        return self.text.strip().casefold()

    def _may_match(self, stored: Stored) -> bool:
        return stored.problem is not None if stored.record is None else self.matches(stored.record)

    def _lists(self, store: Store, name: Name) -> bool:
        return self.within(name.tenant, name.id).first_ids(store, 1) == [name]


def _past(after: Cursor, names: Iterable[Name]) -> list[Name]:
    return sorted((name for name in names if Cursor.after(name) > after), key=Cursor.after)


def stored_by_id(store: Store, ids: Sequence[str], tenant: str | None = None) -> Iterator[Stored]:
    return stored_by_name(store, [Name(tenant, each) for each in ids])


def stored_by_name(store: Store, names: Sequence[Name]) -> Iterator[Stored]:
    """One for each name, read a page at a time."""
    for start in range(0, len(names), queries.PAGE_SIZE):
        yield from queries.stored_under(store, names[start : start + queries.PAGE_SIZE])


def exists(store: Store, tenant: str | None, schedule_id: str) -> bool:
    """Whether it has a record that can be read."""
    return bool(queries.records_of(store, [Name(tenant, schedule_id)]))


def tenants_with(store: Store, schedule_id: str) -> Iterator[str]:
    """Tenants that have this id. Among very many tenants, it gives up before the last."""
    everything, after = Search(all_tenants=True), START
    for _ in range(max(_MOST_HOPS_FOR_OWNERS // len(queries.partitions_of(store, everything)), 2)):
        page = queries.names(store, everything, after=after)
        if not page:
            return
        probes = list(dict.fromkeys(Name(name.tenant, schedule_id) for name in page))
        yield from (record.tenant for record in queries.records_of(store, probes) if record.tenant is not None)
        after = Cursor.after_tenant(page[-1].tenant)


def ids_near(store: Store, tenant: str | None, typed: str) -> set[str]:
    """The declared ids, and a few that share each of several prefixes with this one: never all of a large store."""
    found = Search(tenant, declared=True).first_ids(store, _MOST_DECLARED_NEIGHBOURS)
    length = len(typed)
    for kept in {max(length - dropped, 0) for dropped in (0, 1, 2, 3, 5, 8, length // 2, length - 2, length)}:
        found += Search(tenant, prefix=typed[:kept]).first_ids(store, _NEIGHBOURS_PER_PREFIX)
    return {name.id for name in found}


@dataclass(frozen=True)
class Filter:
    """A search as a form gives it. An empty field lets everything through."""

    state: str = ""
    tenant: str = ""
    search: str = ""
    waiting_for: str = ""


@dataclass(frozen=True)
class Page:
    records: list[Record]
    # Where the following page starts. A page may be short, even empty, and still have one.
    next: str | None
    unreadable: int
    # Only if the page is short because its step ended: the search goes on from ``next``.
    progress: Progress | None = None


def checked_filter(state: str, tenant: str, search: str, waiting_for: str = "") -> Filter:
    return Filter(
        state and one_of(state, "state", FILTERS),
        tenant and checked_text(tenant, "tenant"),
        search.strip() and checked_text(search.strip(), "search"),
        waiting_for and limit_name(waiting_for, "waiting_for"),
    )


def search_for(wanted: Filter) -> Search:
    return Search(
        tenant=wanted.tenant or None,
        all_tenants=not wanted.tenant,
        state=wanted.state if wanted.state in STATES else None,
        failing=wanted.state == "failing",
        declared=wanted.state == "declared",
        text=wanted.search,
        late=wanted.state == "late",
        waiting_for=wanted.waiting_for or None,
    )


def page_of(store: Store, wanted: Filter | Search, after: str = "", size: int = PAGE_SIZE) -> Page:
    """By tenant and id, for a bounded amount of work however many schedules there are."""
    search = search_for(wanted) if isinstance(wanted, Filter) else wanted
    cursor, records, unreadable = _checked_cursor(after), list[Record](), 0
    found, end = search.step(store, cursor, MOST_SCANNED if search.text.strip() else _MOST_READ_FOR_A_PAGE)
    if len(found) > _MOST_READ_FOR_A_PAGE:
        found, end = found[:_MOST_READ_FOR_A_PAGE], Cursor.after(found[_MOST_READ_FOR_A_PAGE - 1])
    while found and len(records) < size:
        some, found = found[: size - len(records)], found[size - len(records) :]
        readable = queries.records_of(store, some)
        records += filter(search.matches, readable)
        unreadable, cursor = unreadable + len(some) - len(readable), Cursor.after(some[-1])
    if found:
        return Page(records, str(cursor), unreadable)
    if end is None:
        return Page(records, None, unreadable)
    return Page(records, str(end), unreadable, search.progress(store, end) if len(records) < size else None)


def cut_to(page: Page, most_bytes: int) -> Page:
    """Ends the page with the record whose arguments take it past this size."""
    sizes = accumulate(record.call.blob_size or len(record.call.body) for record in page.records)
    kept = page.records[: 1 + sum(size <= most_bytes for size in sizes)]
    if len(kept) == len(page.records):
        return page
    return replace(page, records=kept, next=str(Cursor.after(Name(kept[-1].tenant, kept[-1].id))), progress=None)


def _checked_cursor(after: str) -> Cursor:
    try:
        return Cursor.from_text(after)
    except ValueError:
        raise InvalidSchedule(f"after={shown(after)} is not a cursor. Give the `next` of the page before.") from None
