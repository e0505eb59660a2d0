"""Python values as URLs and JSON. What would arrive as something else is refused here."""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from espresso.model import limits
from espresso.model.errors import InvalidDocument, InvalidKey
from espresso.model.keys import Key, KeyPart

KeyLike = str | int | UUID | Sequence[str | int | UUID]
"""A key's parts, or its only part."""

DocumentLike = Mapping[str, Any] | msgspec.Raw
"""`Raw` is JSON text, which is sent as it is."""


def key_parts(key: KeyLike) -> Key:
    if isinstance(key, Sequence) and not isinstance(key, str | bytes | bytearray):
        return tuple(map(_key_part, key))
    return (_key_part(key),)


def key_path(key: Key) -> str:
    """The end of a URL. Anything on its way might drop an empty or dot segment."""
    try:
        parts = [str(part).encode() for part in key]
    except ValueError as error:
        raise InvalidKey(f"The key cannot be written as UTF-8 text: {error}.") from None
    if not {b"", b".", b".."}.isdisjoint(parts):
        raise InvalidKey(f"A key part may be any text but '', '.' and '..'. Got {key!r:.200}.")
    if sum(map(len, parts)) > limits.KEY_BYTES:
        most = limits.describe_size(limits.KEY_BYTES)
        raise InvalidKey(f"A key may be {most} at most. Use a shorter key, such as a hash.")
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def encode(value: object) -> bytes:
    try:
        data = _encode(value)
        if b"null" in data:  # msgspec's way to write a float that is not finite
            _require_finite(value)
    except (TypeError, ValueError, RecursionError) as error:
        if type(error) is ValueError:  # Its way to refuse Decimal("NaN"), with no field named
            _require_finite(value)
        raise InvalidDocument(f"The document cannot be written as JSON: {error}.") from None
    return data


def _key_part(part: object) -> KeyPart:
    if isinstance(part, str):
        return str.__str__(part)  # Plain str() would give an enum member's name.
    if isinstance(part, int) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, UUID):
        return str(part)
    raise InvalidKey(f"A key part must be a str, an int or a UUID, not {part!r:.80}.")


def _require_finite(value: object) -> None:
    def unless_raw(other: object) -> object:
        return None if isinstance(other, msgspec.Raw) else _to_plain(other)

    plain = msgspec.to_builtins(value, builtin_types=(Decimal, bytes), enc_hook=unless_raw)
    for path in _paths_not_finite(plain):
        field = path.removeprefix(".")
        raise InvalidDocument(
            f"The field '{field}' is NaN or infinite, which JSON cannot carry. "
            "Use a finite number, or None.",
            field=field,
        )


def _paths_not_finite(value: object) -> Iterator[str]:
    match value:
        case dict():
            for name, member in value.items():
                yield from (f".{name}{path}" for path in _paths_not_finite(member))
        case list() | tuple():
            for index, item in enumerate(value):
                yield from (f"[{index}]{path}" for path in _paths_not_finite(item))
        case float() if not math.isfinite(value):
            yield ""
        case Decimal() if not value.is_finite():
            yield ""


def _to_plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, float):
        return float(value)
    raise TypeError(f"{type(value).__name__} has no JSON form. Convert it to a plain value")


_encode = msgspec.json.Encoder(enc_hook=_to_plain, decimal_format="number").encode
