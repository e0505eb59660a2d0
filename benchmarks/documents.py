"""The documents that every system is given, and the check that it kept them.

Documents are numbered from 0, and differ only in their key.
"""

import json
import random
import string
from collections.abc import Collection, Iterable
from pathlib import Path

from benchmarks import BenchmarkError

SIZE = 1024
KEY_DIGITS = 8
KEYS = 10**KEY_DIGITS
STRIDE = 61_803_399
"""Scatters successive documents over all keys: appending in order would flatter a B-tree."""
_INVERSE_STRIDE = pow(STRIDE, -1, KEYS)

SCHEMA = {
    "type": "record",
    "name": "Message",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "sender", "type": "string"},
        {"name": "subject", "type": "string"},
        {"name": "sent", "type": "long"},
        {"name": "unread", "type": "boolean"},
        {"name": "labels", "type": {"type": "array", "items": "string"}},
        {"name": "body", "type": "string"},
    ],
}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _message() -> dict:
    message = {
        "sender": "alice@example.com",
        "subject": "Minutes of the planning meeting",
        "sent": 1_700_000_000_000,
        "unread": True,
        "labels": ["inbox", "work"],
        "body": "",
    }
    letters = random.Random(0).choices(string.ascii_letters + " ", k=SIZE - len(compact(message)))
    return message | {"body": "".join(letters)}


DOCUMENT = _message()
TEXT = compact(DOCUMENT)


def key_of(number: int) -> str:
    return f"{number * STRIDE % KEYS:0{KEY_DIGITS}}"


def number_of(key: str) -> int:
    return int(key) * _INVERSE_STRIDE % KEYS


def write_json_lines(path: Path, numbers: Iterable[int]) -> None:
    fields = TEXT.removeprefix("{")
    with path.open("w") as file:
        file.writelines(f'{{"id":"{key_of(number)}",{fields}\n' for number in numbers)


class Ledger:
    """What one store has acknowledged. Every write is of a new key, so each can be looked for."""

    def __init__(self) -> None:
        self._unused = 0
        self._promises: list[tuple[Collection[int], int]] = []

    def reserve(self, count: int) -> range:
        numbers = range(self._unused, self._unused + count)
        if numbers.stop > KEYS:
            raise BenchmarkError("This run needs more keys than there are. Raise KEY_DIGITS.")
        self._unused = numbers.stop
        return numbers

    def acknowledge(self, numbers: Collection[int], count: int | None = None) -> None:
        """`count` is for a load generator that knows how many succeeded, but not which."""
        self._promises.append((numbers, len(numbers) if count is None else count))

    def check(self, name: str, stored: Iterable[tuple[str, dict]]) -> int:
        """Returns how many documents were read back."""
        found = set()
        for key, document in stored:
            if document != DOCUMENT:
                raise BenchmarkError(f"{name} returned {key} changed: {document}")
            found.add(number_of(key))
        for numbers, acknowledged in self._promises:
            if (kept := len(found.intersection(numbers))) < acknowledged:
                raise BenchmarkError(f"{name} acknowledged {acknowledged} writes, and has {kept}.")
        return len(found)
