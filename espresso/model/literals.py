"""Text as the value of a `where` clause.

Text stands for itself, quotes and all, unless it could be taken for null or for the end of an
operator. Only such text is put in quotes, and only such text is taken out of them.
"""

import re

IS_NULL = " is null"
"""After a field's name. `=null` means the same, except in a text field that is never null."""

_MISLEADING = re.compile(r'"*(null"*|=.*)', re.DOTALL)


def quoted(text: str) -> str:
    return f'"{text}"' if _MISLEADING.fullmatch(text) else text


def unquoted(literal: str) -> str:
    return literal[1:-1] if quoted(literal[1:-1]) == literal != "" else literal
