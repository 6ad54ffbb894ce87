"""A stored chain, group or chord, written much as it was in code."""

from __future__ import annotations

from typing import Any

from celery_txsched.cli import cells
from celery_txsched.client.launch import LAUNCH_TASK
from celery_txsched.client.views import Schedule

_LONGEST = 1000
_LONGEST_ARGUMENT = 60


def canvas_in_words(schedule: Schedule) -> str | None:
    """None unless the schedule launches a canvas."""
    if schedule.task != LAUNCH_TASK or not schedule.args:
        return None
    try:
        return cells.clipped(_written(schedule.args[0]), _LONGEST)
    except (LookupError, TypeError, AttributeError):  # An imported line can give the launcher anything.
        return None


def _written(signature: Any) -> str:
    kind, kwargs = signature["subtask_type"], signature["kwargs"]
    if kind == "chord":
        return f"chord([{', '.join(map(_written, kwargs['header']))}], {_written(kwargs['body'])})"
    if kind:
        return f"{kind}({', '.join(map(_written, kwargs['tasks']))})"
    arguments = [cells.brief_json(value, _LONGEST_ARGUMENT) for value in signature["args"]]
    arguments += [f"{name}={cells.brief_json(value, _LONGEST_ARGUMENT)}" for name, value in kwargs.items()]
    return f"{signature['task']}({', '.join(arguments)})"
