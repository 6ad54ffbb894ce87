"""One request: who is asking, what they may reach, and answering in the admin's look."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from celery import Celery, current_app
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.module_loading import import_string

from celery_txsched.celery_compat import unproxied
from celery_txsched.client.schedules import Schedules
from celery_txsched.errors import InvalidSchedule, shown
from celery_txsched.protocol.record import Record
from celery_txsched.service.forms.fields import Result
from celery_txsched.service.forms.text import app_zone
from celery_txsched.service.ids import checked_tenant
from celery_txsched.service.search import Search
from celery_txsched.service.summaries import existing_record
from celery_txsched.store.registry import store_for
from celery_txsched.store.store import Store


class _Reach(Enum):
    ALL_TENANTS = "all tenants"


# Not None, which a hook that forgets a case would return too.
ALL_TENANTS = _Reach.ALL_TENANTS

PERMISSIONS = ("view", "add", "change", "delete", "operate")


def is_permitted(user: Any, permission: str) -> bool:
    """As elsewhere in the admin, whoever may change a thing may see it."""
    sufficient = ("view", "change", "operate") if permission == "view" else (permission,)
    return any(user.has_perm(f"txsched.{each}_schedule") for each in sufficient)


def _imported(setting: str) -> Any:
    value = getattr(settings, setting, None)
    return import_string(value) if isinstance(value, str) else value


class Visit:
    def __init__(self, request: HttpRequest, section: Any) -> None:
        self.request, self._section = request, section
        self.is_post: bool = request.method == "POST"
        self.may = {permission: is_permitted(request.user, permission) for permission in PERMISSIONS}
        request.current_app = section.admin_site.name

    @cached_property
    def app(self) -> Celery:
        return _imported("TXSCHED_ADMIN_APP") or unproxied(current_app)

    @cached_property
    def store(self) -> Store:
        return store_for(self.app)

    @cached_property
    def zone(self) -> str:
        return app_zone(self.app)

    @cached_property
    def tenants(self) -> list[str | None] | None:
        """Those that this user may reach. None: all."""
        hook = _imported("TXSCHED_ADMIN_TENANTS")
        answer = ALL_TENANTS if hook is None else hook(self.request)
        if answer is ALL_TENANTS:
            return None
        if isinstance(answer, str | bytes) or not isinstance(answer, Iterable):
            raise ImproperlyConfigured(
                f"TXSCHED_ADMIN_TENANTS returned {shown(answer)}. Return a list of tenants, or ALL_TENANTS."
            )
        return sorted({checked_tenant(each) for each in answer}, key=lambda each: each or "")

    def reaches(self, tenant: str | None) -> bool:
        return self.tenants is None or tenant in self.tenants

    def within_reach(self, search: Search) -> Search:
        return search if self.tenants is None else search.only_of(self.tenants)

    def require(self, permission: str) -> None:
        if not self.may[permission]:
            raise PermissionDenied

    def require_all_tenants(self) -> None:
        """For what every tenant shares."""
        if self.tenants is not None:
            raise PermissionDenied

    def require_tenant(self, tenant: str | None) -> None:
        if not self.reaches(tenant):
            raise PermissionDenied

    def schedules(self, tenant: str | None) -> Schedules:
        self.require_tenant(tenant)
        return self.unchecked_schedules.tenant(tenant)

    @property
    def unchecked_schedules(self) -> Schedules:
        """For a form that is given the tenants to choose from, and for what belongs to no tenant."""
        return Schedules(self.app).tenant(None).by(str(self.request.user.get_username()))

    def asked(self, name: str) -> str:
        """From the query. Ids and names are never a part of the path, where dots and slashes have a meaning."""
        return str(self.request.GET.get(name, ""))

    @property
    def asked_tenant(self) -> str | None:
        return checked_tenant(self.asked("tenant") or None)

    @property
    def posted(self) -> dict[str, str]:
        return dict(self.request.POST.items())

    def asked_record(self) -> tuple[Schedules, Record]:
        schedules = self.schedules(self.asked_tenant)
        if not self.asked("id"):
            raise InvalidSchedule("No schedule is named. Open one from the list.")
        return schedules, existing_record(self.store, self.asked_tenant, self.asked("id"))

    def url(self, route: str, /, *parts: str, **query: str | None) -> str:
        site = self._section.admin_site.name
        path: str = reverse(f"admin:txsched_{route}", args=parts, current_app=site)
        given = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
        return f"{path}?{given}" if given else path

    def schedule_url(self, tenant: str | None, schedule_id: str) -> str:
        return self.url("schedule_show", id=schedule_id, tenant=tenant)

    def page(self, template: str, title: str, context: Mapping[str, Any], status: int = 200) -> HttpResponse:
        opts = self._section.opts
        frame = {"title": title, "opts": opts, "section_url": self.url(f"{opts.model_name}_changelist")}
        return self.fragment(
            template, {**self._section.admin_site.each_context(self.request), **frame, **context}, status
        )

    def fragment(self, template: str, context: Mapping[str, Any], status: int = 200) -> HttpResponse:
        return TemplateResponse(self.request, f"txsched/{template}.html", {"may": self.may, **context}, status=status)

    def tell(self, url: str, *results: Result) -> HttpResponse:
        """Go to ``url``, and say there what happened."""
        for result in results:
            level = messages.SUCCESS if result.tone == "done" else messages.WARNING
            messages.add_message(self.request, level, result.text)
        home = reverse("admin:index", current_app=self._section.admin_site.name)
        return HttpResponseRedirect(url if self.may["view"] else home)
