"""Names under which Redis remembers the answer to each caller's last write, in case the reply is lost."""

from __future__ import annotations

import os


class Receipt:
    def __init__(self) -> None:
        self.name = b"r:" + os.urandom(9).hex().encode()
        self.number = 0


_idle: list[Receipt] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def borrow() -> Receipt:
    """A receipt that no other call is using, numbered for the next write. Give it back afterwards."""
    try:
        receipt = _idle.pop()
    except IndexError:
        receipt = Receipt()
    receipt.number += 1
    return receipt


def give_back(receipt: Receipt) -> None:
    _idle.append(receipt)
