"""A table's schema versions, and its reads and writes across them.

A stored document keeps the version that it was written in, and is converted when it is read. A
write never drops a stored field that its author could not see: it keeps the field or is refused.

A schema that is registered again has several numbers, and its documents count as the last of them.

Later schemas are not checked against a retired version, yet a pinned program or a link may still
store a document in it. Such a document is converted by way of the version that was the latest at
the retirement, its *successor*, and so reads as it would if it had been migrated then.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from msgspec import Struct, structs

from espresso.model.errors import IncompatibleSchema, InvalidDocument, VersionNotFound
from espresso.model.json_text import Document, parse_json, sorted_json
from espresso.model.keys import Key, KeyShape
from espresso.schema import updates
from espresso.schema.avro.errors import Misfit, find_misfit, must_be, show
from espresso.schema.avro.types import Field, Type
from espresso.schema.conversion import Converter
from espresso.schema.evolution import Comparison, pair_fields
from espresso.schema.schema import Schema

Edit = Callable[[Document], Document]


class Encoded(Struct, frozen=True, gc=False):
    """A document as it is stored."""

    schema_id: int
    body: bytes
    json_size: int = 0
    """Known only of a document that has just been written."""
    expires: int | None = None
    """Likewise: the time that it gives for its own expiry."""
    is_filled_in: bool = False
    """Of one that has just been migrated: its former version no longer shows it as it was."""


class SchemaHistory:
    """A table's schemas, oldest first and numbered from 1. A `version` of None is the latest."""

    def __init__(
        self,
        schemas: Sequence[Schema],
        key_names: Sequence[str],
        retired: Mapping[int, int] | None = None,
    ) -> None:
        self.schemas: Sequence[Schema] = tuple(schemas)
        self.retired = retired or {}
        """The successor of each retired version."""
        self.latest, self.latest_version = self.schemas[-1], len(self.schemas)
        self.key: KeyShape = self.latest.key_shape(key_names)
        self._versions = {schema.id: version for version, schema in enumerate(self.schemas, 1)}
        self._converter = Converter()
        self._hides = cache(_hides)

    def __contains__(self, schema_id: int) -> bool:
        return schema_id in self._versions

    def version_of(self, schema_id: int) -> int:
        if schema_id not in self._versions:
            raise VersionNotFound(
                f"No version of this table has the schema {schema_id}. Register that schema first."
            )
        return self._versions[schema_id]

    def schema(self, version: int | None) -> Schema:
        if version is None:
            return self.latest
        if not 1 <= version <= self.latest_version:
            raise VersionNotFound(
                f"This table has no schema version {show(version)}. "
                f"Use one from 1 to {self.latest_version}."
            )
        return self.schemas[version - 1]

    def check_next(self, schema: Schema, *, force: bool) -> None:
        """Refuses a schema that may not become the next version."""
        self._check_key(schema)
        if force:
            return
        comparisons = {
            version: Comparison(earlier.record, schema.record)
            for version, earlier in enumerate(self.schemas, 1)
            if version not in self.retired
        }
        for version, comparison in comparisons.items():
            if comparison.incompatibilities:
                raise _incompatible(version, *comparison.incompatibilities[0])
        in_latest = comparisons.pop(self.latest_version).kept
        for version, comparison in comparisons.items():
            self._check_filled(version, comparison.filled, in_latest)
            if schema.is_open:
                self._check_undeclared(version, schema)

    def steps(self, source: int, target: int) -> list[tuple[Schema, Schema]]:
        """The conversions that lead from one version to another: one, unless either is retired."""
        path, last = [min(source, target)], max(source, target)
        while (successor := self.retired.get(path[-1], last)) < last:
            path.append(successor)
        schemas = [self.schemas[version - 1] for version in (*path, last)]
        return list(pairwise(schemas if source < target else reversed(schemas)))

    def read(self, schema_id: int, body: bytes, version: int | None = None) -> tuple[Document, int]:
        """The document and the version that it is in: its own, if `version` cannot read it."""
        wanted = self.schema(version)
        own_version = self.version_of(schema_id)
        own = self.schemas[own_version - 1]
        document = own.decode(body)
        if own.id == wanted.id:
            return document, version or own_version
        version = version or self.latest_version
        try:
            return self._view(document, own_version, version), version
        except Misfit:
            return document, own_version

    def put(
        self, key: Key, document: object, stored: Encoded | None, version: int | None = None
    ) -> Encoded:
        return self._replace(stored, self._with_key(key, document), version)

    def patch(
        self, key: Key, changes: object, stored: Encoded, version: int | None = None
    ) -> Encoded:
        record, keyed = self.schema(version).record, self._with_key(key, changes)
        return self._update(stored, lambda old: updates.merge(record, old, keyed), version)

    def increment(
        self, key: Key, amounts: object, stored: Encoded, version: int | None = None
    ) -> Encoded:
        if type(amounts) is not dict:
            raise must_be("an object of amounts to add", amounts).refusal()
        for name in self.key.names:
            if name in amounts:
                raise Misfit("is part of the key, which cannot change.").under(name).refusal()
        record = self.schema(version).record
        return self._update(stored, lambda old: updates.add(record, old, amounts), version)

    def update(self, key: Key, edit: Edit, stored: Encoded, version: int | None = None) -> Encoded:
        """`edit` gets the document as `version` shows it, as a patch does."""
        return self._update(stored, lambda old: self._with_key(key, edit(old)), version)

    def as_stored(self, kind: Type, value: Any) -> Any:
        """The value as a field of this type would give it back. Raises `Misfit` if none would."""
        return self._converter.round_trip(kind)(value)

    def migrated(self, stored: Encoded) -> Encoded:
        """The whole document in the latest version. It is refused if it would lose anything."""
        version = self.version_of(stored.schema_id)
        document = self.schema(version).decode(stored.body)
        try:
            for older, newer in self.steps(version, self.latest_version):
                document = self._converter.carry(document, older.record, newer.record)
        except Misfit as misfit:
            raise misfit.refusal() from None
        body, json_size = self.latest.encode_sized(document)
        # A union may store a value in another branch than the one that it was converted to.
        if self.latest.decode(body) != document:
            raise InvalidDocument("The latest version would spell one of its values otherwise.")
        migrated = Encoded(self.latest.id, body, json_size)
        return structs.replace(migrated, is_filled_in=self._shows_otherwise(stored, migrated))

    def is_filled_in(self, stored: Encoded, other: Encoded) -> bool:
        """Whether `other` is `stored` after a migration that shows. Never true both ways round."""
        return self._shows_otherwise(stored, other) and self._reads_as(stored, other)

    def _shows_otherwise(self, stored: Encoded, migrated: Encoded) -> bool:
        """An open version hides nothing, so it shows the defaults and spellings of a later one."""
        is_open = self.schema(self.version_of(stored.schema_id)).is_open
        return is_open and not self._reads_as(migrated, stored)

    def _reads_as(self, one: Encoded, other: Encoded) -> bool:
        version = self.version_of(other.schema_id)
        read = self.read(one.schema_id, one.body, version)
        return sorted_json(read) == sorted_json((self.schema(version).decode(other.body), version))

    def _with_key(self, key: Key, document: object) -> Document:
        if type(document) is not dict:
            raise must_be("a JSON object", document).refusal()
        keyed = document.copy()
        for index, (name, part) in enumerate(zip(self.key.names, key, strict=True)):
            given = keyed.setdefault(name, part)
            if given != part and not self.key.spells(index, given, part):
                cause = f"is {show(given)}, but the key has {show(part)}. Match it or leave it out."
                raise Misfit(cause).under(name).refusal()
        return keyed

    def _view(self, document: Document, source: int, target: int) -> Document:
        *earlier, (old, new) = self.steps(source, target)
        # A value that a successor hides must not give way to a later version's default.
        convert = self._converter.carry if source < target else self._converter.view
        for before, after in earlier:
            document = convert(document, before.record, after.record)
        viewed: Document = self._converter.view(document, old.record, new.record)
        return viewed

    def _update(self, stored: Encoded, edit: Edit, version: int | None) -> Encoded:
        schema, own_version = self.schema(version), self.version_of(stored.schema_id)
        version = version or self.latest_version
        document = self.schema(own_version).decode(stored.body)
        is_older = stored.schema_id != schema.id and own_version < version
        try:
            if is_older:
                *earlier, (old, _) = self.steps(own_version, version)
                for before, after in earlier:
                    document = self._converter.carry(document, before.record, after.record)
                document = self._converter.carry_with_gaps(document, old.record, schema.record)
            elif stored.schema_id != schema.id:
                document = self._view(document, own_version, version)
        except Misfit as misfit:
            raise _unconvertible(misfit, own_version, version) from None
        try:
            document = edit(document)
        except Misfit as misfit:
            raise misfit.refusal() from None
        if is_older and (gap := find_misfit(document)):
            raise _unconvertible(gap, own_version, version)
        return self._replace(stored, document, version)

    def _replace(self, stored: Encoded | None, document: Document, version: int | None) -> Encoded:
        """A writer of an older version than the stored document's keeps what it could not see."""
        schema = self.schema(version)
        written = Encoded(schema.id, *schema.encode_sized(document))
        if stored is None or stored.schema_id == schema.id:
            return written
        own_version = self.version_of(stored.schema_id)
        if version is None or own_version < version:
            return written
        own, steps = self.schema(own_version), self.steps(version, own_version)
        hides = any(self._hides(newer, older) for older, newer in steps)
        if schema.is_open and not hides:
            return written
        try:
            replaced = [own.decode(stored.body)]
            for older, newer in reversed(steps[1:]):
                replaced.append(self._converter.view(replaced[-1], newer.record, older.record))
            carried = schema.decode(written.body)
            for older, newer in steps:
                carried = self._converter.carry(carried, older.record, newer.record, replaced.pop())
        except Misfit as misfit:
            if hides:
                raise misfit.refusal(
                    f"The stored document is in version {own_version}, and has fields "
                    "that this write would lose unless it fits that version. Write under it. "
                ) from None
            return written
        return Encoded(own.id, *own.encode_sized(carried))

    def _check_key(self, schema: Schema) -> None:
        for name, kind in zip(self.key.names, self.key.types, strict=True):
            field = schema.record.fields.get(name)
            if field is None or field.type.label != kind:
                raise IncompatibleSchema(
                    f"The field '{name}' is part of the key, so it must stay, with the type {kind} "
                    f"that it has in version {self.latest_version}. Another key needs a new table.",
                    field=name,
                    version=self.latest_version,
                )

    def _check_filled(
        self, version: int, filled: dict[Field, str], in_latest: dict[Field, Field]
    ) -> None:
        """A field that a version's documents lack must go on reading as it does today."""
        today = Comparison(self.schema(version).record, self.latest.record)
        for field, path in filled.items():
            current = in_latest.get(field)
            if current in today.filled:
                if not self._same_default(in_latest[field], field):
                    cause = "has another default, which would change those documents. Keep it."
                    raise _incompatible(version, path, cause)
            elif current in today.kept:
                cause = 'would no longer find its value in them. Keep its "aliases".'
                raise _incompatible(version, path, cause)

    def _check_undeclared(self, version: int, schema: Schema) -> None:
        """A field that is no longer declared shows under the name that it was stored with."""
        own = self.schema(version).record
        declared = set(pair_fields(own, schema.record).values())
        for today, stored in pair_fields(own, self.latest.record).items():
            if stored not in declared and stored.name != today.name:
                cause = f"would get its old name '{stored.name}' back. Migrate the table first."
                raise _incompatible(version, today.name, cause)

    def _same_default(self, old: Field, new: Field) -> bool:
        if old.default is None or new.default is None:
            return old.default is None
        try:
            carried = self._converter.view(parse_json(old.default), old.type, new.type)
        except Misfit:
            return False
        return sorted_json(carried) == sorted_json(parse_json(new.default))


def _hides(own: Schema, wanted: Schema) -> bool:
    """Whether a document of `own` may have fields that do not show under `wanted`."""
    return bool(Comparison(own.record, wanted.record).dropped)


def _unconvertible(misfit: Misfit, own: int, wanted: int) -> InvalidDocument:
    misfit.cause += f" Replace the whole document, or update it under version {own}."
    return misfit.refusal(
        f"The stored document is in version {own}, and cannot be carried over to version {wanted}. "
    )


def _incompatible(version: int, field: str, cause: str) -> IncompatibleSchema:
    subject = f"the field '{field}'" if field else "the document"
    return IncompatibleSchema(
        f"This schema cannot read documents of version {version}: {subject} {cause} "
        "To accept the schema as it is, use force=true or --force.",
        field=field,
        version=version,
    )
