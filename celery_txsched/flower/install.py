"""Adding our routes and our tab to Flower. It must happen before Flower builds its application."""

from __future__ import annotations

from pathlib import Path

import flower
from flower import urls
from tornado.template import Loader, Template
from tornado.web import StaticFileHandler, url

from celery_txsched.errors import SettingsError
from celery_txsched.flower import api, metrics, pages

_TEMPLATES = Path(__file__).with_name("templates")
_OURS = "txsched-"


class _Templates(Loader):
    """Flower's templates, with one more tab in its navigation bar, and ours."""

    def _create_template(self, name: str) -> Template:
        path = _TEMPLATES / name.removeprefix(_OURS) if name.startswith(_OURS) else Path(self.root, name)
        text = path.read_text(encoding="utf-8")
        if name == "navbar.html":
            text = text.replace("</ul>", f"{{% include '{_OURS}tab.html' %}}</ul>", 1)
        return Template(text, name=name, loader=self)


def install() -> None:
    """Calling it again changes nothing."""
    if flower.VERSION < (2, 2):
        raise SettingsError(
            f"Flower is at {flower.__version__}, and the Schedules tab needs 2.2 or later. "
            "Upgrade it: pip install 'celery-txsched[flower]'"
        )
    if isinstance(urls.settings.get("template_loader"), _Templates):
        return
    urls.settings["template_loader"] = _Templates(urls.settings["template_path"])
    # First, to come before Flower's own /metrics and catch-all. Ids and tenants travel in the query:
    # browsers and proxies rewrite the slashes and dots of a path.
    urls.handlers[:0] = [
        url(r"/schedules", pages.Overview, name="schedules"),
        url(r"/schedules/show", pages.Show, name="schedule"),
        url(r"/api/schedules", api.Listing, name="schedules_api"),
        url(r"/api/schedules/show", api.Show),
        url(r"/api/schedules/health", api.Health),
        url(r"/api/schedules/timeline", api.Timeline),
        url(r"/api/schedules/(pause|resume|trigger|cancel)", api.Action),
        url(r"/metrics", metrics.Metrics),
        url(r"/schedules/static/(.*)", StaticFileHandler, {"path": pages.STATIC}, name="schedules_static"),
    ]
