"""An exception as the text that is stored, logged and shown."""

import re

_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]{0,256}):[^\s]{0,256}@")
_LONGEST = 4000


def reason_for(error: BaseException) -> str:
    try:
        text = str(error)[:_LONGEST]
    except Exception:
        text = ""
    return _PASSWORD_IN_URL.sub(r"\1:**@", f"{type(error).__name__}: {text}" if text else type(error).__name__)
