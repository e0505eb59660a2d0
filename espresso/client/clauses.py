"""Python values as `where` clauses. What would be read as something else is refused here."""

import math
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Literal, get_args
from uuid import UUID

from espresso.model.errors import InvalidQuery
from espresso.model.literals import IS_NULL, quoted

Operator = Literal["=", "<", "<=", ">", ">="]
Value = str | int | float | Decimal | date | time | bytes | UUID | Enum | None
Clause = tuple[str, Operator, Value] | str
"""A string is sent as it is, such as `"sent>=2024-05-31"`."""
Where = Mapping[str, Value] | Iterable[Clause] | str
"""The values that fields must equal, or clauses that must all hold."""


def clauses(where: Where) -> list[str]:
    if isinstance(where, str):
        return [where]
    if isinstance(where, Mapping):
        return [_clause((field, "=", value)) for field, value in where.items()]
    given = list(where)
    if len(given) == 3 and given[1] in get_args(Operator):
        raise InvalidQuery(f"'where' takes a list of clauses. Write [{tuple(given)!r:.200}].")
    return [clause if isinstance(clause, str) else _clause(clause) for clause in given]


def _clause(clause: object) -> str:
    match clause:
        case (str(field), str(operator), value) if operator in get_args(Operator):
            pass
        case _:
            raise InvalidQuery(
                f"A clause is a field, one of = < <= > >=, and a value, not {clause!r:.200}."
            )
    if not set(field).isdisjoint("<=>"):
        raise InvalidQuery(f"A query cannot name {field!r:.200}, which has <, = or > in it.")
    if value is not None:
        return f"{field}{operator}{_literal(field, value)}"
    if operator != "=":
        raise InvalidQuery(f"None has no order. Compare '{field}' with it by '='.", field=field)
    return field + IS_NULL


def _literal(field: str, value: object) -> str:
    match value:
        case Enum():
            return _literal(field, value.value)
        case str():
            return quoted(value)
        case bool():
            return "true" if value else "false"
        case int() | UUID():
            return str(value)
        case float() if math.isfinite(value):
            return repr(float(value))
        case Decimal() if value.is_finite():
            return str(value)
        case date() | time():
            return value.isoformat()
        case bytes() | bytearray():
            return quoted(b64encode(value).decode())
    raise InvalidQuery(
        f"'{field}' cannot be compared with {value!r:.80}. Give one finite, plain value.",
        field=field,
    )
