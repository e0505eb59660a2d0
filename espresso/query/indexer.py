"""The terms and words under which a table's indexes file a document.

All indexes share one SQLite table, so each term starts with its index's `term_prefix`. An index of
one field goes on with one of the field's terms, cut to `INDEXED_LENGTH`.

A *compound* index goes on with one such term of each of its fields, with `SEPARATOR` between them.
That sorts below every character of a term, and below the space that ends a range. So entries sort
field by field, and after `compound_prefix` of the first fields' terms, a range of the next field's
terms is sought exactly as in an index of that field alone.

A document is filed under every combination of its fields' terms, so one with arrays has several
entries. Here a field also has its `element_terms`, so each has at least one, and a document has an
entry at its place in MongoDB's order. A document whose combinations would be too many or too large
has one entry instead, the `overflow_term`.
So every reader of a compound index takes the documents under that term as candidates too,
whatever it seeks. There are usually none. That term sorts above `term_prefix + ABOVE_ALL`, so no
range or walk meets it by chance.
"""

from collections.abc import Iterable
from itertools import product
from math import prod

from espresso.model import limits
from espresso.model.field_groups import FieldGroup, fields_of
from espresso.query.analyzer import Analyzer
from espresso.query.paths import FieldPath
from espresso.query.terms import ABOVE_ALL, INDEXED_LENGTH
from espresso.query.words import BOUNDARY
from espresso.schema import Document
from espresso.schema.catalog import Table

SEPARATOR = "\t"
_OVERFLOW = ABOVE_ALL * 2
_MOST_COMBINATIONS = 1000
_MOST_COMBINED_BYTES = 256 * limits.KIB


class Indexer:
    """Turns one table's documents into the entries of all its indexes."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.ids = frozenset({*table.index_ids.values(), table.search_index} - {0})
        self._indexes = [(term_prefix(table, group), fields_of(group)) for group in table.index_ids]
        self._paths = {
            name: FieldPath(table.schemas.latest, name)
            for _, names in self._indexes
            for name in names
        }
        self._compounded = {name for _, names in self._indexes if names[1:] for name in names}
        self._searched = [FieldPath(table.schemas.latest, name) for name in table.search]
        self.analyzer = Analyzer(table.language)
        self.passes = len(self._paths) + len(self._compounded) + len(self._searched)
        """How often it may go over the whole of a document."""

    def terms(self, document: Document, version: int | None = None) -> list[str]:
        """`version` is the one that the document comes in."""
        history = self.table.schemas
        own = history.schema(version)
        paths = {name: path.reading(own, history) for name, path in self._paths.items()}
        found = {name: _cut(path.terms(document)) for name, path in paths.items()}
        parts = {n: found[n] | _cut(paths[n].element_terms(document)) for n in self._compounded}
        return sorted(
            prefix + term
            for prefix, names in self._indexes
            for term in (_combined([parts[n] for n in names]) if names[1:] else found[names[0]])
        )

    def words(self, document: Document, version: int | None = None) -> str | None:
        if not self._searched:
            return None
        own = self.table.schemas.schema(version)
        paths = [path.reading(own, self.table.schemas) for path in self._searched]
        return f"{search_scope(self.table)} {searched_words(self.analyzer, paths, document)}"


def term_prefix(table: Table, group: FieldGroup) -> str:
    """What all terms of one index start with."""
    id = table.indexes[group] if isinstance(group, str) else table.compound_indexes[group]
    return f"{table.id:x}.{id:x}."


def compound_prefix(table: Table, group: FieldGroup, leading: Iterable[str]) -> str:
    """What the terms of an index start with, where its first fields have these terms."""
    return term_prefix(table, group) + "".join(t[:INDEXED_LENGTH] + SEPARATOR for t in leading)


def overflow_term(table: Table, group: FieldGroup) -> str:
    return term_prefix(table, group) + _OVERFLOW


def search_scope(table: Table) -> str:
    """A word that all of one search index's documents have, and that no text folds to."""
    return f"{BOUNDARY}{table.id}{BOUNDARY}{table.search_index}"


def searched_words(analyzer: Analyzer, paths: list[FieldPath], document: Document) -> str:
    return analyzer.words(text for path in paths for text in path.texts(document))


def _cut(terms: list[str]) -> set[str]:
    return {term[:INDEXED_LENGTH] for term in terms}


def _combined(fields: list[set[str]]) -> Iterable[str]:
    """A compound index's terms, given those of each field. They are measured before being made."""
    count = prod(map(len, fields))
    size = sum(sum(map(len, terms)) * (count // len(terms)) for terms in fields)
    if count > _MOST_COMBINATIONS or size > _MOST_COMBINED_BYTES:
        return [_OVERFLOW]
    return map(SEPARATOR.join, product(*fields))
