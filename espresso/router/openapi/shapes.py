"""Short ways to write JSON Schema, and the values that all parts of the API share."""

from typing import Any

from espresso.model import limits

Json = dict[str, Any]


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def noted(shape: Json, description: str) -> Json:
    return {**shape, "description": description}


def nullable(shape: Json) -> Json:
    return {"anyOf": [shape, {"type": "null"}]}


def choice(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


def between(least: int, most: int) -> Json:
    return {"type": "integer", "minimum": least, "maximum": most}


def array(items: Json, **bounds: int) -> Json:
    return {"type": "array", "items": items, **bounds}


def mapping(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


def record(required: Json, optional: Json | None = None) -> Json:
    """An object in an answer. Later versions may add to it."""
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}


def strict(required: Json, optional: Json | None = None) -> Json:
    """An object in a request, where an unknown member is refused."""
    return {**record(required, optional), "additionalProperties": False}


TEXT: Json = {"type": "string"}
FLAG: Json = {"type": "boolean"}
COUNT: Json = {"type": "integer", "minimum": 0}
POSITIVE: Json = {"type": "integer", "minimum": 1}
SECONDS: Json = {"type": "number", "minimum": 0}
TIME: Json = {"type": "string", "format": "date-time"}
NAME: Json = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_-]{0,63}$"}
NAME_OR_ALL = noted({"anyOf": [NAME, choice("*")]}, "A database, or `*` for all.")
PARTITION = between(0, limits.PARTITIONS - 1)
SCN = noted(COUNT, "The generation in the high 32 bits, and the sequence in the low 32.")
ETAG = noted({"type": "string", "pattern": '^"[^"]+"$'}, "With its quotes.")
KEY = array({"type": ["string", "integer"]}, minItems=1)
DOCUMENT = noted({"type": "object"}, "Plain JSON that fits the table's Avro schema.")
NEXT = noted(nullable(TEXT), "The next page's `after`, or null on the last.")
