"""The page of one schedule, and the form that adds or edits it."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from django.http import HttpResponse

from celery_txsched.contrib.django.admin.forms import FormPage
from celery_txsched.contrib.django.admin.visit import Visit
from celery_txsched.errors import InvalidSchedule
from celery_txsched.protocol.record import Record
from celery_txsched.service import summaries
from celery_txsched.service.forms.actions import ACTIONS, RETRIED, Action, actions_for, seen_of
from celery_txsched.service.forms.fields import FormErrors, Result, Values
from celery_txsched.service.forms.schedule import ScheduleForm, why_not_editable
from celery_txsched.service.forms.text import time_from
from celery_txsched.service.quoted_errors import hides_errors
from celery_txsched.service.views import Run, Schedule
from celery_txsched.service.why import why
from celery_txsched.service.wording import cadence_with_zone, clipped, local, named, relative_time

_RUNS_SHOWN = 5
_LONGEST_TITLE = 80


def show(visit: Visit) -> HttpResponse:
    schedules, record = visit.asked_record()
    now, hide_errors = visit.store.now(), hides_errors(visit.store, record)
    glance = summaries.glance_at(visit.store, record, now, hide_errors=hide_errors)
    detail = summaries.detail_of(visit.store, record, now, hide_errors=hide_errors)
    zone, why_not = glance.time_zone or visit.zone, why_not_editable(schedules, record)
    offered = [each for each in actions_for(record) if visit.may[each.permission]]
    context = {
        "glance": glance,
        "next_run": summaries.next_run_sentence(record, now, zone),
        "buttons": [(each, _action_url(visit, each, record)) for each in offered],
        "edit_url": "" if why_not else visit.url("schedule_edit", id=record.id, tenant=record.tenant),
        "why_not_editable": why_not,
        "definition": _definition(record, detail.schedule, zone),
        "upcoming": [(local(each, zone), relative_time(each, now)) for each in detail.firings[:_RUNS_SHOWN]],
        "history": [_run(visit, record, each, zone, now) for each in detail.history],
        "changes": [(each, local(each.at, zone)) for each in detail.changes],
        **_why(visit, record, zone, now, hide_errors),
    }
    return visit.page("schedule", clipped(record.id, _LONGEST_TITLE), context)


def _action_url(visit: Visit, action: Action, record: Record, **more: str) -> str:
    return visit.url("schedule_do", action.name, id=record.id, tenant=record.tenant, seen=seen_of(record), **more)


def _definition(record: Record, schedule: Schedule, zone: str) -> list[tuple[str, str, bool]]:
    """Each label, its text, and whether that is code."""
    canvas, (args, kwargs) = summaries.canvas_in_words(schedule), summaries.arguments_in_words(schedule)
    cadence = cadence_with_zone(record.cadence) if record.cadence else f"Once, at {local(record.next_due_at, zone)}"
    policy = summaries.policy_in_words(schedule, zone, always="overlap")
    lines = [
        ("Id", record.id if len(record.id) > _LONGEST_TITLE else "", True),
        ("Tenant", record.tenant or "", False),
        ("Task", canvas or schedule.task, True),
        ("Arguments", "" if canvas else args, True),
        ("Keyword arguments", "" if canvas else kwargs, True),
        ("Cadence", cadence, False),
        ("Written as", (record.cadence and record.cadence.written) or "", True),
        ("Options", summaries.options_in_words(schedule), True),
        ("Policy", "\n".join(f"{name}: {value}" for name, value in policy), True),
        ("Origin", summaries.source_in_words(record), False),
        ("Runs so far", summaries.runs_so_far(record), False),
    ]
    return [line for line in lines if line[1] not in ("", "[]", "{}")]


def _run(visit: Visit, record: Record, run: Run, zone: str, now: datetime) -> dict[str, Any]:
    can_retry = run.status in RETRIED and visit.may["operate"] and ACTIONS["trigger"].is_possible(record)
    return {
        "run": run,
        "due": local(run.due_at, zone),
        "took": summaries.took(run, now),
        "retry_url": _action_url(visit, ACTIONS["retry"], record, key=run.key) if can_retry else "",
    }


def _why(visit: Visit, record: Record, zone: str, now: datetime, hide_errors: bool) -> dict[str, Any]:
    typed = visit.asked("at").strip()
    try:
        at = time_from(typed, zone, now) if typed else None
        return {
            "why_at": typed,
            "why": why(visit.store, record.tenant, record.id, at, zone, hide_errors=hide_errors).text,
        }
    except InvalidSchedule as error:
        return {"why_at": typed, "why_error": str(error)}


def add(visit: Visit) -> HttpResponse:
    if visit.is_post:
        visit.require_tenant(visit.posted.get("tenant") or None)
    form = ScheduleForm(visit.unchecked_schedules, tenants=visit.tenants)
    return _form(visit, form, FormPage("Add schedule", visit.url("schedule_changelist")))


def edit(visit: Visit) -> HttpResponse:
    schedules, record = visit.asked_record()
    form, revert = ScheduleForm(schedules, record), ACTIONS["revert"]
    context = {"revert_url": _action_url(visit, revert, record) if revert.is_possible(record) else ""}
    title, back = f"Change {named(record.tenant, record.id)}", visit.schedule_url(record.tenant, record.id)
    return _form(visit, form, FormPage(title, back, context=context))


def _form(visit: Visit, form: ScheduleForm, page: FormPage) -> HttpResponse:
    values = visit.posted if visit.is_post else form.initial
    try:
        preview: dict[str, Any] = {"preview": form.preview(values)}
    except FormErrors as refusal:
        labels = {each.name: each.label for each in form.fields}
        preview = {"lacking": [(labels.get(name), text) for name, text in refusal.errors.items()]}
    if visit.posted.get("_preview") == "fragment":
        return visit.fragment("preview", preview)
    page = replace(page, fields=form.fields, initial=form.initial, notice=form.notice, template="schedule_form")
    page = replace(page, context=page.context | preview)
    if "_preview" in visit.posted:
        return page.show(visit, values)

    def save(typed: Values) -> HttpResponse:
        saved = form.save(typed)
        return visit.tell(visit.schedule_url(saved.tenant, saved.id), Result("done", saved.text))

    return page.handle(visit, save)
