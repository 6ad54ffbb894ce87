"""An exception as the text that is stored, logged and shown."""

import re

_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]{0,256}):[^\s]{0,256}@")
# urllib takes what precedes a "/" in a password for the port, and quotes it.
_PASSWORD_AS_PORT = re.compile(r"(Port could not be cast to integer value) as .*")
_LONGEST = 4000


def reason_for(error: BaseException) -> str:
    try:
        text = str(error)[:_LONGEST]
    except Exception:
        text = ""
    text = _PASSWORD_AS_PORT.sub(r"\1", _PASSWORD_IN_URL.sub(r"\1:**@", text))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
