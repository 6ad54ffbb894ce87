"""Flower's login, read-only mode, prefix and API switch, and forgery from other sites, on every route."""

from base64 import b64encode

import pytest
from flower import urls
from tornado.web import create_signed_value, url

PAGES = ["/schedules", "/schedules/show"]
READS = ["/api/schedules", "/api/schedules/show", "/api/schedules/health", "/api/schedules/timeline"]
ACTIONS = [f"/api/schedules/{action}" for action in ("pause", "resume", "trigger", "cancel")]


def basic(credentials):
    return {"Authorization": f"Basic {b64encode(credentials.encode()).decode()}"}


def session(email):
    return "user=" + create_signed_value(urls.settings["cookie_secret"], "user", email).decode()


def arguments_for(path):
    return {} if path.endswith(("/api/schedules", "/health", "/timeline")) else {"id": "report"}


def statuses(site, method, paths, headers=None):
    return {site.request(method, path, headers, **arguments_for(path)).status for path in paths}


@pytest.fixture(autouse=True)
def is_untouched(world):
    world.schedules.recurring("report", world.job, every=60)
    before = world.schedules.get("report")
    return lambda: world.schedules.get("report") == before and not world.schedules.history("report")


def test_these_tests_know_every_route(site):
    routes = [route for route in urls.handlers if isinstance(route, url) and "schedules" in route.regex.pattern]
    paths = [*PAGES, *READS, *ACTIONS, "/schedules/static/schedules.js"]
    assert len(routes) == 8
    assert all(any(route.regex.match(path) for path in paths) for route in routes)


def test_basic_auth_guards_every_route_and_names_the_user(world, serve, is_untouched):
    site = serve(basic_auth=["ops:s3:cret"])
    for headers in (None, basic("ops:wrong")):
        assert statuses(site, "GET", PAGES + READS, headers) == statuses(site, "POST", ACTIONS, headers) == {401}
    assert site.get("/api/schedules").headers["WWW-Authenticate"] == 'Basic realm="flower"'
    assert is_untouched()

    assert statuses(site, "GET", PAGES + READS, basic("ops:s3:cret")) == {200}
    assert statuses(site, "POST", ACTIONS, basic("ops:s3:cret")) == {200}
    assert [change.by for change in world.schedules.changes("report")[:3]] == ["ops"] * 3


def test_oauth_guards_every_route_needs_the_token_and_names_the_user(world, serve, is_untouched):
    site = serve(auth=".*@example.com")
    token = {"X-XSRFToken": "ab12"}
    for cookie in ("_xsrf=ab12", f"_xsrf=ab12; {session('ops@example.org')}"):
        assert statuses(site, "GET", PAGES + READS, {"Cookie": cookie}) == {302}
        assert statuses(site, "POST", ACTIONS, {"Cookie": cookie} | token) == {403}
    member = {"Cookie": f"_xsrf=ab12; {session('ops@example.com')}"}
    assert statuses(site, "POST", ACTIONS, member) == {403}
    assert is_untouched()

    assert statuses(site, "GET", PAGES + READS, member) == {200}
    token = {"X-XSRFToken": site.get("/schedules", headers=member).page.find("script")[-1].attributes["data-xsrf"]}
    assert statuses(site, "POST", ACTIONS, member | token) == {200}
    assert world.schedules.changes("report")[0].by == "ops@example.com"


def test_without_a_login_the_api_and_the_buttons_wait_for_the_switch(site, monkeypatch, is_untouched):
    assert all("data-action" in site.get(path, id="report").body for path in PAGES)
    monkeypatch.delenv("FLOWER_UNAUTHENTICATED_API")

    assert statuses(site, "GET", READS) == statuses(site, "POST", ACTIONS) == {401}
    assert "FLOWER_UNAUTHENTICATED_API" in site.get("/api/schedules").json["error"]
    for path in PAGES:
        reply = site.get(path, id="report")
        assert (reply.status, "data-action" in reply.body) == (200, False)
        assert "FLOWER_UNAUTHENTICATED_API" in reply.page.text
    assert is_untouched()


def test_read_only_shows_everything_and_changes_nothing(serve, is_untouched):
    site = serve(read_only=True)
    assert statuses(site, "GET", PAGES + READS) == {200}
    assert statuses(site, "POST", ACTIONS) == {403}
    assert not any("data-action" in site.get(path, id="report").body for path in PAGES)
    assert is_untouched()


@pytest.mark.parametrize("options", [{}, {"basic_auth": ["ops:secret"]}, {"auth": ".*@example.com"}])
def test_another_site_cannot_forge_an_action(serve, options, is_untouched):
    site = serve(**options)
    # What a browser adds by itself, whichever site asks.
    ambient = basic("ops:secret") | {"Cookie": session("ops@example.com")}
    for foreign in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://127.0.0.1:1"},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
    ):
        assert statuses(site, "POST", ACTIONS, ambient | foreign) == {403}
    assert statuses(site, "GET", ACTIONS, ambient) == {405}
    assert statuses(site, "POST", PAGES + READS, ambient) == {405}
    assert is_untouched()

    for path in PAGES:
        assert (
            site.get(path, headers=ambient, id="report").headers["Content-Security-Policy"] == "frame-ancestors 'self'"
        )
    for own in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": site.url}):
        assert statuses(site, "POST", ACTIONS[:2], ambient | own) == {200}


def test_every_route_and_link_is_under_the_prefix(world, serve, monkeypatch, is_untouched):
    monkeypatch.setitem(urls.settings, "static_url_prefix", "/ops/flower/static/")
    site = serve(url_prefix="ops/flower")
    assert statuses(site, "GET", PAGES + READS) == statuses(site, "POST", ACTIONS) == {404}
    assert is_untouched()

    links = set()
    for path in PAGES:
        page = site.get(f"/ops/flower{path}", id="report").page
        elements = [element for tag in ("a", "link", "script", "form") for element in page.find(tag)]
        links |= {each.attributes.get(name, "") for each in elements for name in ("href", "src", "action", "data-api")}
    ours = {link.partition("#")[0] for link in links if "schedules" in link}
    assert len(ours) > 10
    assert {(link.startswith("/ops/flower/"), site.get(link).status) for link in ours} == {(True, 200)}
    assert statuses(site, "GET", [f"/ops/flower{path}" for path in READS]) == {200}
    assert statuses(site, "POST", [f"/ops/flower{path}" for path in ACTIONS]) == {200}
    assert site.get("/ops/flower/metrics").series["txsched_up",] == 1


def test_a_change_without_a_login_is_put_down_to_its_address(world, site):
    site.post("/api/schedules/pause", id="report")
    assert world.schedules.changes("report")[0].by == "flower@127.0.0.1"
