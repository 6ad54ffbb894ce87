"""The list of schedules. Its rows are drawn once, so none moves under a pointer."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, cast

from django.http import HttpResponse

from celery_txsched.contrib.django.admin.health import health_context
from celery_txsched.contrib.django.admin.visit import Visit
from celery_txsched.protocol.policy import limit_name, one_of
from celery_txsched.protocol.record import Record
from celery_txsched.rules.schedule import ScheduleState
from celery_txsched.service import summaries
from celery_txsched.service.forms.actions import ACTIONS, seen_of
from celery_txsched.service.health import Health, health
from celery_txsched.service.ids import checked_text
from celery_txsched.service.quoted_errors import hides_errors
from celery_txsched.service.search import STATES, Search, page_of
from celery_txsched.service.wording import clipped, local, near

_FILTERS = ("q", "state", "tenant", "no_tenant", "failing", "declared", "waiting_for")
_LONGEST_IN_A_ROW = 160


def list_url(visit: Visit, **changes: str) -> str:
    """The list as this request's query filters it. Bulk actions carry the same query, to come back to it."""
    return visit.url("schedule_changelist", **{name: visit.asked(name) for name in _FILTERS} | changes)


def schedules(visit: Visit) -> HttpResponse:
    search, found = _search(visit), health(visit.store)
    page = page_of(visit.store, search, visit.asked("after"))
    return visit.page(
        "schedules",
        "Schedules",
        {
            **health_context(visit, found),
            "health_url": visit.url("schedule_health"),
            "page": page,
            "rows": [_row(visit, record, found) for record in page.records],
            "as_of": local(found.now, visit.zone, "%H:%M:%S %Z"),
            "asked": {name: visit.asked(name) for name in _FILTERS if visit.asked(name)},
            "filters": _filters(visit),
            "is_limited": visit.tenants is not None,
            "bulk_actions": [each for each in ACTIONS.values() if each.in_bulk and visit.may[each.permission]],
            "bulk_url": f"{visit.url('schedule_bulk')}?{visit.request.GET.urlencode()}",
            "first_url": list_url(visit) if visit.asked("after") else "",
            "next_url": page.next and list_url(visit, after=page.next),
            "hold_url": _hold_url(visit, search),
            "app_name": visit.app.main or "proj",
        },
    )


def _search(visit: Visit) -> Search:
    state, text, limit = visit.asked("state"), visit.asked("q").strip(), visit.asked("waiting_for")
    is_of_one = bool(visit.asked("tenant") or visit.asked("no_tenant"))
    if is_of_one:
        visit.require_tenant(visit.asked_tenant)
    search = Search(
        tenant=visit.asked_tenant,
        all_tenants=not is_of_one,
        state=cast(ScheduleState, one_of(state, "state", STATES)) if state else None,
        failing=bool(visit.asked("failing")),
        declared=bool(visit.asked("declared")),
        text=text and checked_text(text, "search"),
        waiting_for=limit_name(limit) if limit else None,
    )
    return visit.within_reach(search)


def _row(visit: Visit, record: Record, found: Health) -> dict[str, Any]:
    hide_errors = hides_errors(visit.store, record, in_list=True)
    glance = summaries.glance_at(visit.store, record, found.now, found.holds, hide_errors=hide_errors)
    next_run, is_behind = summaries.next_run_in_words(record, found.now) or ("", False)
    moment = summaries.next_run_at(record, found.now)
    return {
        "glance": glance,
        "id": clipped(record.id, _LONGEST_IN_A_ROW),
        # A dotted name wraps at its dots, and not in the middle of a word.
        "id_parts": clipped(record.id, _LONGEST_IN_A_ROW).split("."),
        "task_parts": clipped(glance.task, _LONGEST_IN_A_ROW).split("."),
        "remarks": [(each.tone, clipped(each.text, _LONGEST_IN_A_ROW)) for each in glance.remarks],
        "url": visit.schedule_url(record.tenant, record.id),
        "choice": json.dumps([record.tenant, record.id, seen_of(record)]),
        "next_run": next_run,
        "next_time": moment and near(moment, glance.time_zone or visit.zone, found.now),
        "is_behind": is_behind,
        "results": summaries.latest_results(record, found.now),
    }


def _filters(visit: Visit) -> list[tuple[str, list[dict[str, Any]]]]:
    def links(choices: Iterable[tuple[str, dict[str, str]]]) -> list[dict[str, Any]]:
        return [
            {
                "label": label,
                "url": list_url(visit, **query),
                "is_chosen": all(visit.asked(n) == v for n, v in query.items()),
            }
            for label, query in choices
        ]

    tenants = [None, *filter(None, [visit.asked_tenant])] if visit.tenants is None else visit.tenants
    by_tenant = [(each or "No tenant", {"tenant": each or "", "no_tenant": "" if each else "1"}) for each in tenants]
    return [
        ("state", links((each.capitalize() or "All", {"state": each}) for each in ("", *STATES))),
        ("health", links([("All", {"failing": ""}), ("Failing", {"failing": "1"})])),
        ("origin", links([("All", {"declared": ""}), ("Declared in code", {"declared": "1"})])),
        ("tenant", links([("All", {"tenant": "", "no_tenant": ""}), *by_tenant])),
    ]


def _hold_url(visit: Visit, search: Search) -> str:
    """The button holds the tenant that the list shows, or everything. Several tenants are held one by one."""
    if visit.asked("tenant") or visit.asked("no_tenant"):
        return visit.url("schedule_hold", tenant=search.tenant)
    if visit.tenants is None:
        return visit.url("schedule_hold", all="1")
    return visit.url("schedule_hold", tenant=visit.tenants[0]) if len(visit.tenants) == 1 else ""
