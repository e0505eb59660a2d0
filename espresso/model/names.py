"""Names of databases, tables and nodes. They appear in URLs, headers and file paths as they are."""

import re

from espresso.model.errors import BadRequest

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def require_name(text: str, what: str) -> str:
    if not is_name(text):
        raise BadRequest(
            f"{text!r:.80} cannot be the name of a {what}. Start with a letter, and use up to 64 "
            "ASCII letters, digits, hyphens and underscores."
        )
    return text
