"""The ``txsched_*`` settings of a Celery app, checked. Those that say where the store is are left to the store."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, Literal, get_args

from celery_txsched.cadences.skipping.cadence import calendar_name
from celery_txsched.cadences.times import as_duration
from celery_txsched.errors import InvalidSchedule, SettingsError, did_you_mean, shown
from celery_txsched.protocol.limit_terms import Terms, checked_terms
from celery_txsched.protocol.policy import limit_name

Durability = Literal["memory", "replicated", "fsynced"]

_MAX_NAMESPACE = 200
# It may start with a broker's prefix that has a hash tag, such as "{queue}:".
_KEY_TEXT = re.compile(r"([^{} ]*\{[^{} ]+\})?[^{} ]+")
_LARGEST = {"partitions": 1024, "max_inflight": 10_000, "history": 10_000, "max_payload": 256 * 2**20}
_CALENDAR_KEYWORDS = ("weekdays", "dates", "except_dates", "country", "subdivision", "market", "ics")
_MAX_HEADERS = 32
_MAX_HEADER_NAME = 200
# What Celery's message protocol puts in the headers, or a worker puts beside them in a task's request.
_CELERY_HEADERS = (
    "args argsrepr callbacks chain chord compression correlation_id delivery_info errbacks eta expires group "
    "group_index hostname id ignore_result kwargs kwargsrepr lang meth origin parent_id periodic_task_name "
    "replaced_task_nesting reply_to retries root_id shadow stamped_headers stamps task timelimit"
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str = "txsched"
    namespace_is_explicit: bool = False
    partitions: int = 1
    durability: Durability = "memory"
    poll_period: timedelta = timedelta(seconds=1)
    max_inflight: int = 200
    claim_timeout: timedelta = timedelta(seconds=5)
    stale_after: timedelta = timedelta(seconds=600)
    run_lease: timedelta = timedelta(seconds=60)
    retry_base: timedelta = timedelta(seconds=30)
    retry_max: timedelta = timedelta(hours=1)
    retention: timedelta = timedelta(days=7)
    history: int = 20
    default_initial_delay: timedelta | None = None
    max_payload: int = 2**20
    carried_headers: tuple[str, ...] = ()
    # What a form may schedule. None: every task but Celery's own and ours.
    editable_tasks: tuple[str, ...] | None = None
    # Its URLs may have passwords.
    outboxes: tuple[str, ...] | None = field(default=None, repr=False)
    # For each name, the keywords of ``set_calendar``.
    calendars: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False, hash=False)
    limits: Mapping[str, Terms] = field(default_factory=dict, hash=False)


_NAMES = ("url", "redis_options", *(each.name for each in fields(Settings) if each.name != "namespace_is_explicit"))


def is_configured(app: Any) -> bool:
    """Whether the app means to use this package, rightly configured or not."""
    try:
        scheduler = app.conf.get("beat_scheduler")
        names = [scheduler, *(base.__module__ for base in getattr(scheduler, "__mro__", ()))]
        if any(name == "txsched" or str(name).startswith("celery_txsched") for name in names):
            return True
        return bool(given_settings(app))
    except SettingsError:
        return True
    except Exception:  # The app's own configuration is broken, which Celery will report.
        return False


def given_settings(app: Any) -> dict[str, Any]:
    """The settings that are set, by short name. ``None`` stands for the default."""
    conf = app.conf
    # Reading comes first because it finalises a lazy configuration.
    given = {name: conf.get(f"txsched_{name}") for name in _NAMES}
    prefix = f"{(app.namespace or 'celery').rstrip('_')}_".lower()
    for key in [key for key in conf if isinstance(key, str)]:
        unprefixed = key.lower().removeprefix(prefix)
        head, _, name = unprefixed.partition("_")
        if head != "txsched" or not name:
            if name in _NAMES and get_close_matches(head, ["txsched"], cutoff=0.8):
                raise SettingsError(f"{shown(key)} is not a setting. Did you mean 'txsched_{name}'?")
            continue
        # Outside Celery's namespace, an upper-case name may be one of the project's own constants.
        outside = bool(app.namespace) and key.startswith("TXSCHED_")
        if name not in _NAMES:
            if not outside:
                raise SettingsError(f"{shown(key)} is not a setting. {_suggestion(key, name)}")
        elif given[name] is None and conf[key] is not None:
            if outside:
                raise SettingsError(f"Celery does not read {key}. Did you mean {prefix.upper() + key!r}?")
            given[name] = conf[key]
    return {name: value for name, value in given.items() if value is not None}


def checked_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Given settings, other than the URL and its options, as the arguments of `Settings`."""
    values = {name: _checked(name, value) for name, value in given.items()}
    base, longest = values.get("retry_base", Settings.retry_base), values.get("retry_max", Settings.retry_max)
    if base > longest:
        raise SettingsError(
            f"txsched_retry_base ({base}) is longer than txsched_retry_max "
            f"({longest}). Lower the first or raise the second."
        )
    return values


def _suggestion(key: str, name: str) -> str:
    # Match on the short name: the prefix that all share would make every name look close.
    hint = did_you_mean(name, _NAMES)
    for known in _NAMES:
        spelt = key[: len(key) - len(name)] + (known.upper() if key.isupper() else known)
        hint = hint.replace(repr(known), repr(spelt))
    return hint


def _is_key_text(text: object) -> bool:
    return (
        isinstance(text, str) and len(text) <= _MAX_NAMESPACE and text.isprintable() and bool(_KEY_TEXT.fullmatch(text))
    )


def _checked(name: str, value: Any) -> Any:
    setting = f"txsched_{name}"
    if name == "namespace":
        if not _is_key_text(value):
            raise SettingsError(
                f"{setting} must be 1 to {_MAX_NAMESPACE} characters, without white space, control characters or "
                f"braces (but for a prefix such as '{{queue}}:'), not {shown(value)}."
            )
    elif name == "durability":
        if value not in get_args(Durability):
            hint = did_you_mean(str(value).lower(), get_args(Durability))
            raise SettingsError(f"{setting} can't be {shown(value)}. {hint}")
    elif name == "carried_headers":
        return _header_names(value, setting)
    elif name == "calendars":
        return _calendars(value, setting)
    elif name == "limits":
        return _limits(value, setting)
    elif name == "editable_tasks":
        if not isinstance(value, list | tuple | set | frozenset) or not all(isinstance(each, str) for each in value):
            raise SettingsError(f"{setting} must be a list of task names or globs, such as ['reports.*'].")
        return tuple(sorted(value))
    elif name == "outboxes":
        if not isinstance(value, list | tuple) or not all(isinstance(each, str) and each.strip() for each in value):
            raise SettingsError(
                f"{setting} must be a list of Django aliases or SQLAlchemy URLs, each as text, such as ['default']."
            )
        # An alias is shown in logs and pages, so a mistyped URL must not pass for one.
        if any("://" not in each and re.search("[@=]", each) for each in value):
            raise SettingsError(
                f"An item of {setting} is neither a Django alias nor a URL. Write such as 'postgresql://user@host/db'."
            )
        return tuple(dict.fromkeys(value))
    elif name in _LARGEST:
        if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= _LARGEST[name]:
            raise SettingsError(f"{setting} must be a whole number from 1 to {_LARGEST[name]:,}, not {shown(value)}.")
    else:
        try:
            return as_duration(value, setting, allow_zero=name == "default_initial_delay")
        except InvalidSchedule as error:
            raise SettingsError(str(error)) from None
    return value


def _calendars(value: object, setting: str) -> dict[str, dict[str, Any]]:
    """Only the shape. The days are worked out by beats, and may need a package that this process lacks."""
    if not isinstance(value, Mapping) or not all(isinstance(each, Mapping) for each in value.values()):
        raise SettingsError(f"{setting} must map names to keywords, such as {{'banks': {{'country': 'US'}}}}.")
    for name, keywords in value.items():
        try:
            calendar_name(name)
        except InvalidSchedule as error:
            raise SettingsError(f"{setting}: {error}") from None
        _refuse_unknown_keywords(setting, name, keywords, _CALENDAR_KEYWORDS)
    return {name: dict(keywords) for name, keywords in value.items()}


def _limits(value: object, setting: str) -> dict[str, Terms]:
    if not isinstance(value, Mapping) or not all(isinstance(each, Mapping) for each in value.values()):
        raise SettingsError(f"{setting} must map names to keywords, such as {{'vendor': {{'at_once': 20}}}}.")
    limits = {}
    for name, keywords in value.items():
        _refuse_unknown_keywords(setting, name, keywords, ("at_once", "rate", "tenant_at_once"))
        try:
            limits[limit_name(name)] = checked_terms(**keywords)
        except InvalidSchedule as error:
            raise SettingsError(f"{setting}, in {shown(name)}: {error}") from None
    return limits


def _refuse_unknown_keywords(setting: str, name: object, keywords: Iterable[object], known: tuple[str, ...]) -> None:
    for keyword in keywords:
        if keyword not in known:
            hint = did_you_mean(str(keyword), known)
            raise SettingsError(f"{setting} has {shown(keyword)} in {shown(name)}, which is no keyword. {hint}")


def _header_names(value: object, setting: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set | frozenset):
        example = shown(value if isinstance(value, str) else "Correlation-ID")
        raise SettingsError(f"{setting} must be a list of header names, not {shown(value)}. Write [{example}].")
    for name in value:
        if not isinstance(name, str) or not name.strip() or len(name) > _MAX_HEADER_NAME or not name.isprintable():
            raise SettingsError(
                f"Each name in {setting} must be 1 to {_MAX_HEADER_NAME} printable characters, not {shown(name)}."
            )
        ours = name.partition("_")[0] == "txsched"
        if ours or name in _CELERY_HEADERS.split():
            owner = "celery-txsched" if ours else "Celery"
            raise SettingsError(f"{setting} can't name {shown(name)}, which {owner} sets for each run. Leave it out.")
    # A set's order differs from one process to the next.
    names = tuple(dict.fromkeys(value) if isinstance(value, list | tuple) else sorted(value))
    if len(names) > _MAX_HEADERS:
        raise SettingsError(f"{setting} has {len(names)} names. Keep the {_MAX_HEADERS} or fewer that tasks read.")
    return names
