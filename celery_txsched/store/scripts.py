"""The Lua scripts."""

from importlib.resources import files

from celery_txsched.store.script import Script


def _load(name: str) -> Script:
    folder = files("celery_txsched.store") / "lua"
    return Script("".join((folder / f"{part}.lua").read_text(encoding="utf-8") for part in ("prelude", name)))


CLAIM = _load("claim")
WRITE = _load("write")
START = _load("start")
SET_ASIDE = _load("set_aside")
