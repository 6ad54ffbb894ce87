"""The Schedules tab, the page of one schedule, and its form. Tornado escapes every value that a template prints."""

from __future__ import annotations

from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from tornado.web import StaticFileHandler, authenticated

from celery_txsched.celery_compat.flower import has_seen_task
from celery_txsched.client.schedules import Schedules
from celery_txsched.errors import InvalidSchedule
from celery_txsched.flower import dialogs
from celery_txsched.flower import timeline as drawing
from celery_txsched.flower.access import why_forbidden
from celery_txsched.flower.handler import Handler, explained, forbidden, off_loop
from celery_txsched.protocol.record import Record
from celery_txsched.service import search as listing
from celery_txsched.service import summaries, wording
from celery_txsched.service.forms import actions, fields
from celery_txsched.service.forms.holds import seen_hold
from celery_txsched.service.forms.limits import LimitForm
from celery_txsched.service.forms.schedule import why_not_editable
from celery_txsched.service.forms.text import app_zone
from celery_txsched.service.health import health
from celery_txsched.service.limits import Limit, limits
from celery_txsched.service.quoted_errors import has_had_runs, hides_errors
from celery_txsched.service.summaries import Glance, detail_of, existing_record, glance_at
from celery_txsched.service.views import view_of
from celery_txsched.store.holds import Hold, in_force
from celery_txsched.store.queries import Name

_HEADINGS = {400: "That can't be shown", 404: "No such schedule", 503: "Redis is not answering"}
_MODULES = {"actions": actions, "dialogs": dialogs, "drawing": drawing, "fields": fields, "listing": listing}


class Static(StaticFileHandler):
    def initialize(self) -> None:  # type: ignore[override]
        super().initialize(str(Path(__file__).with_name("static")))

    def set_extra_headers(self, path: str) -> None:
        # The scripts import each other by name, so no version in a URL could keep them in step after an upgrade.
        self.set_header("Cache-Control", "no-cache")


class Row(NamedTuple):
    glance: Glance
    # Those that make sense now, and that this Flower allows.
    actions: list[actions.Action]
    # What its buttons send: its name, and the state that was shown.
    query: str


class _Page(Handler):
    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("Cache-Control", "no-store")
        # In another site's frame, the buttons could be put under a visitor's click.
        self.set_header("Content-Security-Policy", "frame-ancestors 'self'")

    def get_template_namespace(self) -> dict[str, Any]:
        ours = {**_MODULES, "summaries": summaries, "wording": wording, "app_zone": self.capp.timezone}
        return {**super().get_template_namespace(), **ours}

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if (ours := explained(kwargs)) is None:
            super().write_error(status_code, **kwargs)
            return
        status, message = ours
        self.set_status(status)
        heading = _HEADINGS.get(status, "The schedules can't be read")
        self.render("txsched-trouble.html", heading=heading, message=message, is_outage=status == 503)

    @property
    def why_no_actions(self) -> str | None:
        if self.application.options.read_only:
            return "Flower is read-only, so nothing can be changed here."
        if not (self.has_login or self.unauthenticated_api):
            return "To change anything here, give Flower a login or set FLOWER_UNAUTHENTICATED_API."
        return None

    def allows(self, verb: str) -> bool:
        return not (self.why_no_actions or why_forbidden(self.application.options, verb))

    def row_of(self, record: Record, now: datetime, holds: list[Hold] | None = None, *, hide_errors: bool) -> Row:
        offered = [action for action in actions.actions_for(record) if self.allows(action.name)]
        query = self.query(id=record.id, tenant=record.tenant, seen=actions.seen_of(record))
        return Row(glance_at(self.store, record, now, holds, hide_errors=hide_errors), offered, query)

    def query(self, **values: object) -> str:
        return urlencode({name: value for name, value in values.items() if value not in (None, "")}, quote_via=quote)

    def link(self, route: str, **values: object) -> str:
        return f"{self.reverse_url(route)}?{self.query(**values)}".rstrip("?")

    @property
    def offered_dialogs(self) -> list[dialogs.Dialog]:
        return [each for each in dialogs.dialogs_for(Schedules(self.capp)) if self.allows(each.verb)]


class _List(_Page):
    def refiltered(self, route: str = "schedules", **changes: object) -> str:
        return self.link(route, **asdict(self.filter()) | changes)

    def key_of(self, name: Name | Glance | drawing.Lane) -> str:
        """How the script asks for this row again."""
        return urlencode({"id": name.id, "tenant_of": name.tenant or ""})

    def _hides_errors(self, record: Record) -> bool:
        if hides_errors(self.store, record, in_list=True):
            return True
        may_be_altered = bool(self.application.options.format_task) and has_had_runs(record)
        return may_be_altered and self.formatted_call(view_of(self.store, record))[1]

    def listed(self, page: listing.Page, now: datetime, holds: list[Hold]) -> dict[str, Any]:
        rows = [self.row_of(record, now, holds, hide_errors=self._hides_errors(record)) for record in page.records]
        return {
            "now": now,
            "page": page,
            "rows": rows,
            "gone": [],
            "wanted": self.filter(),
            "after": self.text("after"),
        }


class Overview(_List):
    def initialize(self, app_name: str) -> None:
        self.app_name = app_name

    @authenticated
    async def get(self) -> None:
        def read() -> dict[str, Any]:
            store, wanted = self.store, self.filter()
            found, page = health(store), listing.page_of(store, wanted, self.text("after"))
            above = {"health": found, "limits": limits(store), "day": drawing.timeline_of(store, found.now)}
            return above | self.listed(page, found.now, found.holds)

        self.render("txsched-overview.html", **await off_loop(read))

    def hold_in_words(self, hold: Hold) -> str:
        return wording.hold_sentence(hold, app_zone(self.capp))

    def scope_of(self, hold: Hold) -> str:
        return self.query(tenant=hold.tenant, all_tenants="true" if hold.all_tenants else None, seen=seen_hold(hold))

    def terms_of(self, limit: Limit) -> str:
        """What its dialog opens with."""
        return self.query(**LimitForm(Schedules(self.capp), limit).initial | {"name": None})


class Rows(_List):
    """The list alone, for the script: the rows that it names, or the next step of a search."""

    @authenticated
    async def get(self) -> None:
        self.render("txsched-list.html", **await off_loop(self._read))

    def _read(self) -> dict[str, Any]:
        store, now = self.store, self.store.now()
        names = [Name(t or None, i) for t, i in zip(self.texts("tenant_of"), self.texts("id"), strict=False)]
        if len(names) > listing.PAGE_SIZE:
            raise InvalidSchedule(f"{len(names):,} rows are named. Name at most {listing.PAGE_SIZE}.")
        stored = list(listing.stored_by_name(store, names))
        if names:
            page = listing.Page([each.record for each in stored if each.record], None, 0)
        else:
            size = listing.PAGE_SIZE - self.number("found", 0, range(listing.PAGE_SIZE))
            page = listing.page_of(store, self.filter(), self.text("on"), size)
        return self.listed(page, now, in_force(store, now)) | {"gone": [each for each in stored if not each.record]}


class Show(_Page):
    @authenticated
    async def get(self) -> None:
        self.render("txsched-show.html", **await off_loop(self._read))

    def _read(self) -> dict[str, Any]:
        store = self.store
        record, now = existing_record(store, *self.named()), store.now()
        call, is_altered = self.formatted_call(view_of(store, record))
        hide_errors = is_altered or hides_errors(store, record)
        detail = detail_of(store, record, now, hide_errors=hide_errors)
        if is_altered:  # What format_task hides must not show through a link.
            schedule = replace(detail.schedule, options=detail.schedule.options | {"argsrepr": ""})
            detail = replace(detail, schedule=schedule)
        try:
            answer = self.why(record, now, hide_errors=hide_errors).text
        except InvalidSchedule as error:
            answer = str(error)
        return {
            "now": now,
            "row": self.row_of(record, now, hide_errors=hide_errors),
            "detail": detail,
            "call": call,
            "canvas": None if is_altered else summaries.canvas_in_words(detail.schedule),
            "source": summaries.source_in_words(record),
            "why": answer,
            "is_editable": self.allows("edit") and not why_not_editable(self.schedules_of(record.tenant), record),
        }

    def task_page(self, key: str) -> str | None:
        """Flower has a page only for the tasks whose events it has seen."""
        return self.reverse_url("task", key) if has_seen_task(self.application, key) else None


class Form(_Page):
    """It adds a schedule, unless it is given an id."""

    @authenticated
    async def get(self) -> None:
        if reason := self.why_no_actions or why_forbidden(self.application.options, "edit"):
            raise forbidden(reason)
        name = Name(*self.named()) if "id" in self.request.arguments else None
        form = await off_loop(lambda: self.form_for(name and existing_record(self.store, *name)))
        values = form.initial | ({} if name else {"tenant": self.text("tenant")})
        self.render("txsched-form.html", form=form, name=name, values=values)
