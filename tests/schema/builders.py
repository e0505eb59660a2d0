"""Short ways to write schemas."""

from espresso.schema import Schema, SchemaHistory


class Field(dict):
    """A field's members other than its name."""


def field(kind, **members):
    return Field(type=kind, **members)


def record(name="Thing", /, **fields):
    members = {
        key: kind if isinstance(kind, Field) else field(kind) for key, kind in fields.items()
    }
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": k, **m} for k, m in members.items()],
    }


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "map", "values": values}


def enum(*symbols, name="Choice"):
    return {"type": "enum", "name": name, "symbols": list(symbols)}


def fixed(size, **members):
    return {"type": "fixed", "name": "Blob", "size": size, **members}


def logical(name, kind="long"):
    return {"type": kind, "logicalType": name}


def decimal(precision, scale):
    return {**logical("decimal", "bytes"), "precision": precision, "scale": scale}


def holding(kind):
    """A schema with the one field "v"."""
    return Schema.parse(record(v=kind))


def table(**fields):
    return Schema.parse(record(id="long", **fields))


def history(*schemas):
    return SchemaHistory(schemas, ["id"])
