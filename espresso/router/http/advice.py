"""What to write instead, when a JSON body does not have its route's shape.

msgspec says what is wrong and where. The shape itself says what would be right there.
"""

import re

from msgspec import inspect

_PLACE = re.compile(r" - at `\$([^`]*)`\Z")
_EXAMPLES = {
    "key": '["bob", 1], with an item for each of its parts',
    "order": '["-price", "name"], where - means descending',
    "fields": '["name", "address.city"]',
    "group": '["status"]',
    "indexes": '["status", ["customer", "placed"]], with no directions',
    "unique": '["email", ["shop", "number"]]',
}


def advice_for(error: str, shape: type) -> str:
    """A sentence with a space before it, or nothing."""
    place = _PLACE.search(error)
    steps = re.findall(r"\.(\w+)", place[1]) if place else []
    kind: inspect.Type | None = inspect.type_info(shape)
    for step in steps:
        kind = _members(kind).get(step)
    members = _members(kind)
    if error.startswith("Invalid enum value") and (choices := _choices(kind)):
        return f" It may be {', '.join(choices)}."
    if error.startswith("Object contains unknown field") and members:
        return f" The members here are {', '.join(members)}."
    if error.startswith("Object missing required field `key`") and "where" in members:
        return " For all documents that match a filter, use _update_many or _delete_many."
    if steps and steps[0] in _EXAMPLES:
        return f' Write "{steps[0]}" as in {_EXAMPLES[steps[0]]}.'
    return ""


def _members(kind: inspect.Type | None) -> dict[str, inspect.Type]:
    """Those of the struct that the type is, or holds."""
    match kind:
        case inspect.StructType():
            return {field.encode_name: field.type for field in kind.fields}
        case inspect.Metadata():
            return _members(kind.type)
        case inspect.CollectionType():
            return _members(kind.item_type)
        case inspect.UnionType():
            return next(filter(None, map(_members, kind.types)), {})
    return {}


def _choices(kind: inspect.Type | None) -> list[str]:
    match kind:
        case inspect.LiteralType():
            return list(map(str, kind.values))
        case inspect.Metadata():
            return _choices(kind.type)
    return []
