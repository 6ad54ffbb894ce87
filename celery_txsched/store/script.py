"""Lua scripts as commands."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

Argument = bytes | str | int | float
Command = Sequence[Argument]

_EVALSHA = b"EVALSHA"
_sources: dict[Argument, bytes] = {}


class Script:
    def __init__(self, source: str) -> None:
        encoded = source.encode()
        self.sha = hashlib.sha1(encoded, usedforsecurity=False).hexdigest().encode()
        _sources[self.sha] = encoded

    def call(self, keys: Sequence[bytes], args: Sequence[Argument] = ()) -> Command:
        """The command that runs this script, for ``Link.send``."""
        return (_EVALSHA, self.sha, len(keys), *keys, *args)


def with_source_once(command: Command, sent: set[Argument]) -> Command:
    """Give a script's source in place of its digest, unless ``sent`` has it.

    Waiting for NOSCRIPT would let the rest of a pipeline run ahead of the script that was missing.
    """
    if command[0] is not _EVALSHA or command[1] in sent:
        return command
    sent.add(command[1])
    return (b"EVAL", _sources[command[1]], *command[2:])
