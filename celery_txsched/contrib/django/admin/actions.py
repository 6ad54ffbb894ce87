"""Acting on one schedule, on those that are ticked, and on holds. A GET only ever asks."""

from __future__ import annotations

import json

from django.http import Http404, HttpResponse

from celery_txsched.client.schedules import Schedules
from celery_txsched.contrib.django.admin.forms import FormPage
from celery_txsched.contrib.django.admin.listing import list_url
from celery_txsched.contrib.django.admin.visit import Visit
from celery_txsched.errors import InvalidSchedule
from celery_txsched.service.forms import holds
from celery_txsched.service.forms.actions import ACTIONS, Action, perform, seen_of
from celery_txsched.service.forms.bulk import Chosen, perform_on_each
from celery_txsched.service.forms.fields import FormErrors, Result, Values
from celery_txsched.service.ids import checked_tenant, known_id
from celery_txsched.service.search import PAGE_SIZE, exists
from celery_txsched.service.summaries import next_run_sentence
from celery_txsched.service.wording import counted, hold_sentence, named


def _permitted(visit: Visit, name: str) -> Action:
    if name not in ACTIONS:
        raise Http404
    visit.require(ACTIONS[name].permission)
    return ACTIONS[name]


def one(visit: Visit, name: str) -> HttpResponse:
    action = _permitted(visit, name)
    schedules, record = visit.asked_record()
    back, question = visit.schedule_url(record.tenant, record.id), action.question
    if action.is_about_next_run:
        question += f" {next_run_sentence(record, visit.store.now(), visit.zone)}"

    def submit(values: Values) -> HttpResponse:
        result = perform(schedules, name, record.id, {"seen": visit.asked("seen"), **values})
        is_there = exists(visit.store, record.tenant, record.id)
        return visit.tell(back if is_there else visit.url("schedule_changelist"), result)

    # The question names the next run as it is now, so that is the one that its reader has seen.
    seen = seen_of(record) if action.is_about_next_run and not visit.is_post else visit.posted.get("seen")
    return FormPage(
        f"{action.label}: {named(record.tenant, record.id)}",
        back,
        action.fields,
        {"key": visit.asked("key")},
        action.label,
        action.is_dangerous,
        question=question,
        context={"carried": [("seen", seen)] if seen else []},
    ).handle(visit, submit)


def several(visit: Visit) -> HttpResponse:
    back, name = list_url(visit, after=visit.asked("after")), visit.posted.get("action", "")
    ticked = visit.request.POST.getlist("chosen")
    if not name or not ticked:
        return visit.tell(back, Result("refused", "Nothing was done. Tick some schedules, and choose an action."))
    action = _permitted(visit, name)
    if not action.in_bulk or len(ticked) > PAGE_SIZE:
        raise InvalidSchedule(f"Choose one of the list's actions, and at most {PAGE_SIZE} schedules.")
    chosen = [_chosen(visit, each) for each in dict.fromkeys(ticked)]
    fields = [each for each in action.fields if each.name != "key"]
    page = FormPage(
        f"{action.label} {counted(len(chosen), 'schedule')}",
        back,
        fields,
        button=action.label,
        is_dangerous=action.is_dangerous,
        question=f"For each of these: {action.question[:1].lower()}{action.question[1:]}",
        context={
            "carried": [("action", name), ("confirmed", "1"), *(("chosen", each) for each in ticked)],
            "chosen": chosen,
        },
    )
    if action.question and "confirmed" not in visit.posted:
        return page.show(visit, {})
    values = {each.name: visit.posted.get(each.name, "") for each in fields}
    try:
        return visit.tell(back, *perform_on_each(visit.unchecked_schedules, name, chosen, values))
    except FormErrors as refusal:
        return page.show(visit, values, refusal.errors)


def _chosen(visit: Visit, ticked: str) -> Chosen:
    try:
        tenant, schedule_id, seen = json.loads(ticked)
    except (ValueError, TypeError, RecursionError):
        raise InvalidSchedule("What was ticked can't be read. Open the list again.") from None
    visit.require_tenant(checked_tenant(tenant))
    return Chosen(tenant, known_id(schedule_id), str(seen))


def _held(visit: Visit) -> tuple[Schedules, bool]:
    """The view whose hold is meant, and whether it is that of all tenants."""
    if not visit.asked("all"):
        return visit.schedules(visit.asked_tenant), False
    visit.require_all_tenants()
    return visit.schedules(None), True


def hold(visit: Visit) -> HttpResponse:
    (schedules, all_tenants), back = _held(visit), visit.url("schedule_changelist")
    what = f"tenant {visit.asked_tenant!r}" if visit.asked_tenant else "the schedules of no tenant"
    standing = holds.standing_hold(schedules, all_tenants=all_tenants)
    return FormPage(
        f"Hold {'everything' if all_tenants else what}",
        back,
        holds.HOLD_FIELDS,
        button="Hold",
        notice=f"{hold_sentence(standing, visit.zone)} Holding again replaces its note and its end."
        if standing
        else None,
        question=holds.HOLD_QUESTION,
    ).handle(visit, lambda values: visit.tell(back, holds.hold(schedules, values, all_tenants=all_tenants)))


def release(visit: Visit) -> HttpResponse:
    (schedules, all_tenants), back = _held(visit), visit.url("schedule_changelist")
    standing = holds.standing_hold(schedules, all_tenants=all_tenants)
    return FormPage(
        "Release the hold",
        back,
        button="Release",
        notice=hold_sentence(standing, visit.zone) if standing else "That hold has ended already.",
        question=holds.RELEASE_QUESTION,
    ).handle(
        visit, lambda _: visit.tell(back, holds.release(schedules, all_tenants=all_tenants, seen=visit.asked("seen")))
    )
