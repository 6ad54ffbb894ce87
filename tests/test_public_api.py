"""The public API is what public_api.txt lists. After a change that is meant, `make api` rewrites that file."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import click
import msgspec
from celery import Celery
from flower import urls

from celery_txsched import cli
from celery_txsched.cadences.base import BaseCadence
from celery_txsched.flower.install import install
from celery_txsched.flower.metrics import _scrape, _Series
from celery_txsched.protocol.control import Action
from celery_txsched.protocol.definitions import Outcome
from celery_txsched.protocol.policy import Policy
from celery_txsched.service.views import RunStatus
from celery_txsched.service.why.answer import Cause
from celery_txsched.settings import _NAMES, Settings
from celery_txsched.store.registry import store_for
from celery_txsched.testing.runs import RecordedRun
from celery_txsched.testing.server import RedisServer
from celery_txsched.testing.simulation import Simulation

LISTING = Path(__file__).with_name("public_api.txt")
MODULES = [
    f"celery_txsched{name}" for name in ("", ".rules", ".signals", ".testing", ".contrib.django", ".contrib.sqlalchemy")
]


def signature(function):
    # Annotations are text here, so they read the same on every Python.
    return str(inspect.signature(function)).replace('"', "").replace("'", "")


def fields(cls):
    """Pairs of a name and a default, or a mark of there being none."""
    if dataclasses.is_dataclass(cls):
        return [(("*" if each.kw_only else "") + each.name, each.default) for each in dataclasses.fields(cls)]
    if issubclass(cls, msgspec.Struct):
        return [(each.name, each.default) for each in msgspec.structs.fields(cls)]
    return [(name, cls._field_defaults.get(name, dataclasses.MISSING)) for name in getattr(cls, "_fields", ())]


def field_lines(cls):
    for name, default in fields(cls):
        yield name if default is dataclasses.MISSING or default is msgspec.NODEFAULT else f"{name} = {default!r}"


def members(cls, *, constructor=True):
    yield from field_lines(cls)
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("celery_txsched")]
    for name, member in {name: member for base in ours for name, member in vars(base).items()}.items():
        if name.startswith("_") and not (name == "__init__" and constructor and not fields(cls)):
            continue
        if isinstance(member, property):
            yield f"{name}: {member.fget.__annotations__['return']}" + (", assignable" if member.fset else "")
        elif inspect.isfunction(member):
            yield name + signature(member)


def literals(alias):
    return [text for each in get_args(alias) for text in ([each] if isinstance(each, str) else literals(each))]


def is_public(base):
    is_exported = any(base.__name__ in import_module(name).__all__ for name in MODULES)
    return is_exported or not base.__module__.startswith("celery_txsched")


def exports(module):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if hasattr(value, "providing_args"):
            yield f"signal {name}({', '.join(sorted(value.providing_args))})"
        elif inspect.isfunction(value):
            yield name + signature(value)
        elif get_args(value):
            yield f"type {name}"
        elif inspect.isclass(value):
            bases = [base.__name__ for base in value.__bases__ if is_public(base)]
            yield f"class {name}({', '.join(bases)})"
            # The package makes these for its users, or Celery does.
            is_handed_out = name in ("AsyncBatch", "Batch", "OnCommit", "Outbox")
            if issubclass(value, BaseCadence):  # Its methods are for the rest of the package.
                yield from (f"    {line}" for line in field_lines(value))
            elif name != "TxScheduler":
                yield from (f"    {line}" for line in members(value, constructor=not is_handed_out))
        else:
            yield f"{name} = {value!r}"


def verbs(group=cli.txsched, prefix=""):
    context = click.Context(group)
    for name in sorted(group.list_commands(context)):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from verbs(command, f"{name} ")
            continue
        yield prefix + name
        for parameter in command.params:
            choices = "|".join(getattr(parameter.type, "choices", ()))
            yield f"    {' '.join([*parameter.opts, *parameter.secondary_opts])} {choices}".rstrip()


def routes():
    with patch.object(urls, "handlers", []), patch.dict(urls.settings, template_loader=None):
        install()
        for route in urls.handlers:
            yield route.regex.pattern.removesuffix("$")


def metrics():
    with RedisServer() as server, Celery(broker=server.url, set_as_current=False) as app:
        store = store_for(app)
        families = list(_Series(_scrape(store)).collect())
        store.close()
    for family in families:
        labels = sorted({label for sample in family.samples for label in sample.labels})
        yield " ".join([family.samples[0].name if family.samples else family.name, family.type, *labels])


def listing():
    values = {"Run.status": RunStatus, "Receipt.outcome": Outcome, "Change.action": Action, "Why.cause": Cause}
    values["Schedule.state"] = import_module("celery_txsched.rules").ScheduleState
    sections = {
        **{name: exports(import_module(name)) for name in MODULES},
        "Policy keywords": field_lines(Policy),
        "Values": [f"{name}: {' '.join(literals(alias))}" for name, alias in values.items()],
        "The txsched fixture": members(Simulation, constructor=False),
        "Each of the fixture's runs": members(RecordedRun),
        "Settings": [f"txsched_{name} = {getattr(Settings, name, None)!r}" for name in _NAMES],
        "celery txsched": verbs(),
        "Flower's routes": routes(),
        "Metrics": metrics(),
    }
    return "\n".join("\n".join([f"[{title}]", *lines, ""]) for title, lines in sections.items())


def test_the_public_api_is_as_listed():
    assert listing() == LISTING.read_text(), "If this change to the public API is meant, run `make api`."


if __name__ == "__main__":
    LISTING.write_text(listing())
