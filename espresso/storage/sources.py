"""The ways to find a table's documents: by key, through an index, or by their words.

Each is SQL that yields a row's id, a term and a key, which together give the order. Users' values
reach it only as parameters.
"""

from dataclasses import dataclass, field

from msgspec import json

_IN_REPLICAS = "replica IN (SELECT value FROM json_each(:replicas))"
_IN_KEYS = "key >= :low AND key < :high"

Keys = tuple[bytes, bytes]
"""From the first up to the second."""


@dataclass(frozen=True, slots=True)
class Source:
    select: str
    order: tuple[str, ...] = ("key",)
    parameters: dict[str, object] = field(default_factory=dict)

    def over(self, replicas: list[int], keys: Keys) -> "Source":
        bounds = {"replicas": json.encode(replicas).decode(), "low": keys[0], "high": keys[1]}
        return Source(self.select, self.order, self.parameters | bounds)


def by_key(table: int) -> Source:
    return Source(
        f"SELECT id, '' AS term, key FROM rows WHERE {_IN_REPLICAS} AND tbl = :table "
        f"AND {_IN_KEYS} AND length(body) IS NOT NULL",
        parameters={"table": table},
    )


def by_term(term: str) -> Source:
    return Source(
        f"SELECT id, '' AS term, key FROM terms WHERE {_IN_REPLICAS} AND terms.term = :term "
        f"AND {_IN_KEYS}",
        parameters={"term": term},
    )


def by_terms(low: str, end: str) -> Source:
    """In order of key, so each page costs the whole range."""
    return Source(
        f"SELECT DISTINCT id, '' AS term, key FROM terms WHERE {_IN_REPLICAS} "
        f"AND terms.term >= :first AND terms.term < :end AND {_IN_KEYS}",
        parameters={"first": low, "end": end},
    )


def by_words(match: str) -> Source:
    return Source(
        "SELECT id, '' AS term, key FROM words CROSS JOIN indexed ON id = words.rowid "
        f"WHERE words MATCH :match AND {_IN_REPLICAS} AND {_IN_KEYS}",
        parameters={"match": match},
    )


def in_term_order(first: tuple[str, bytes], end: tuple[str, bytes]) -> Source:
    return Source(
        f"SELECT id, term, key FROM terms WHERE {_IN_REPLICAS} AND (term, key) >= (:term, :key) "
        f"AND (term, key) < (:end_term, :end_key) AND {_IN_KEYS}",
        ("term", "key"),
        {"term": first[0], "key": first[1], "end_term": end[0], "end_key": end[1]},
    )
