"""What our handlers share: the login, reading arguments, keeping Redis off the loop, and errors."""

from __future__ import annotations

import asyncio
from base64 import b64decode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, TypeVar

from celery.events.state import Task
from tornado.web import HTTPError

from celery_txsched.celery_compat.flower import BaseHandler
from celery_txsched.client.schedules import Schedules
from celery_txsched.errors import (
    InvalidSchedule,
    ScheduleChanged,
    ScheduleNotFound,
    ScheduleSettled,
    StoreUnavailable,
    TxSchedError,
    shown,
)
from celery_txsched.protocol.record import Record
from celery_txsched.service.forms.schedule import ScheduleForm
from celery_txsched.service.forms.seen import Collision
from celery_txsched.service.forms.text import app_zone, time_from
from celery_txsched.service.ids import checked_text
from celery_txsched.service.redaction import HIDDEN, signatures_in
from celery_txsched.service.search import Filter, checked_filter
from celery_txsched.service.summaries import arguments_in_words
from celery_txsched.service.views import Schedule, view_of
from celery_txsched.service.why import Why, why
from celery_txsched.service.wording import brief_repr, zone_of
from celery_txsched.store.namespace import StoreReplaced
from celery_txsched.store.registry import store_for
from celery_txsched.store.store import Store

T = TypeVar("T")

# Not Flower's own threads: a frozen Redis must not use up those that its other pages need.
_THREADS = ThreadPoolExecutor(8, thread_name_prefix="txsched")
_STATUSES = {
    **dict.fromkeys((Collision, ScheduleChanged, ScheduleSettled), 409),
    InvalidSchedule: 400,
    ScheduleNotFound: 404,
    StoreUnavailable: 503,
}


async def off_loop(work: Callable[[], T], timeout: float = 15) -> T:
    """Run ``work`` in a thread. If it is still waiting for one at the timeout, it never runs."""

    def attempt() -> T:
        try:
            return work()
        except StoreReplaced:  # Nothing was done, and the store now knows the new data.
            return work()

    try:
        return await asyncio.wait_for(asyncio.wrap_future(_THREADS.submit(attempt)), timeout)
    except asyncio.TimeoutError:
        raise StoreUnavailable(f"Redis did not answer within {timeout:g} seconds.") from None


class Handler(BaseHandler):  # type: ignore[misc]
    @property
    def store(self) -> Store:
        return store_for(self.capp)

    @property
    def has_login(self) -> bool:
        return bool(self.application.options.basic_auth or self.application.options.auth)

    @property
    def user_name(self) -> str:
        """Who a change is put down to. Flower's own ``current_user`` is just ``True`` under basic auth."""
        if isinstance(self.current_user, str):
            return self.current_user
        if self.application.options.basic_auth:
            return b64decode(self.request.headers["Authorization"].split()[1]).decode().partition(":")[0]
        return f"flower@{self.request.remote_ip}"

    def texts(self, name: str) -> list[str]:
        """An argument exactly as sent. Tornado and Flower would strip it, and change some of its characters."""
        try:
            return [bytes(value).decode() for value in self.request.arguments.get(name, [])]
        except UnicodeDecodeError:
            raise InvalidSchedule(f"The argument {name!r} is not UTF-8. Percent-encode its UTF-8 bytes.") from None

    def text(self, name: str) -> str:
        return ["", *self.texts(name)][-1]

    def number(self, name: str, default: int, allowed: range) -> int:
        text = self.text(name) or str(default)
        if not (text.isdecimal() and len(text) < 10 and int(text) in allowed):
            raise InvalidSchedule(f"The {name} is {shown(text)}. Give a number from {allowed[0]} to {allowed[-1]}.")
        return int(text)

    def tenant(self) -> str | None:
        return checked_text(tenant, "tenant") if (tenant := self.text("tenant")) else None

    def named(self) -> tuple[str | None, str]:
        """The tenant and id of the schedule that the request is about."""
        if not self.text("id"):
            raise InvalidSchedule("No schedule is named. Give its id, and its tenant if any, as ?id=…&tenant=…")
        return self.tenant(), self.text("id")

    def schedules_of(self, tenant: str | None) -> Schedules:
        return Schedules(self.capp).tenant(tenant).by(self.user_name)

    def filter(self) -> Filter:
        return checked_filter(self.text("state"), self.text("tenant"), self.text("search"), self.text("waiting_for"))

    def why(self, record: Record, now: datetime, *, hide_errors: bool = False) -> Why:
        typed, zone = self.text("at").strip(), zone_of(record.cadence) or app_zone(self.capp)
        at = time_from(typed, zone, now) if typed else None
        return why(self.store, record.tenant, record.id, at, zone, hide_errors=hide_errors)

    def formatted_call(self, schedule: Schedule) -> tuple[Task, bool]:
        """Through Flower's ``format_task``, which keeps people's secrets off its pages; and whether that hid any."""

        def formatted(name: str, args: str, kwargs: str) -> tuple[Task, bool]:
            call = self.format_task(Task(name=name, args=args, kwargs=kwargs))
            return call, (call.args, call.kwargs) != (args, kwargs)

        # It may go by a task's name, so it is asked about each link and each member of a canvas too.
        if self.application.options.format_task:
            for each in signatures_in([schedule.args, schedule.kwargs, schedule.options]):
                if formatted(each["task"], brief_repr(each.get("args", [])), brief_repr(each.get("kwargs", {})))[1]:
                    return Task(name=schedule.task, args=HIDDEN, kwargs=HIDDEN), True
        return formatted(schedule.task, *arguments_in_words(schedule))

    def form_for(self, record: Record | None) -> ScheduleForm:
        if record is None:
            return ScheduleForm(self.schedules_of(None))
        _, is_altered = self.formatted_call(view_of(self.store, record))
        return ScheduleForm(self.schedules_of(record.tenant), record, hide_arguments=is_altered)

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, TxSchedError):
            super().log_exception(kind, error, traceback)


def explained(arguments: dict[str, Any]) -> tuple[int, str] | None:
    """The status and message for one of our errors, given the keyword arguments of ``write_error``."""
    error = arguments.get("exc_info", (None, None))[1]
    if not isinstance(error, TxSchedError):
        return None
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500), str(error)


def forbidden(reason: str) -> HTTPError:
    return HTTPError(403, "%s", reason)
