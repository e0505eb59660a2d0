"""Which changes of schema are accepted, and how documents read across them."""

import copy
import json

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from hypothesis import given
from hypothesis import strategies as st

from espresso.model.errors import IncompatibleSchema, VersionNotFound
from espresso.schema import Schema
from tests.schema.builders import (
    array,
    decimal,
    enum,
    field,
    fixed,
    history,
    logical,
    mapping,
    record,
    table,
)
from tests.support.generated import schemas_with_documents, without_logical_types


def read_across(writer, reader, *, backwards=False, **members):
    versions = history(reader, writer) if backwards else history(writer, reader)
    body = writer.encode({"id": 1, **members})
    document, version = versions.read(writer.id, body, 1 if backwards else None)
    del document["id"]
    return document, version


@pytest.mark.parametrize(
    ("old", "new", "value", "read"),
    [
        ("int", "long", 1, 1),
        ("int", "double", 1, 1.0),
        ("int", ["double", "long"], 1, 1),
        ("float", "double", 0.1, 0.1),
        ("string", ["null", "string", "bytes"], "QQ==", "QQ=="),
        (enum("A", "B"), enum("C", "B", "A"), "A", "A"),
        (decimal(4, 2), decimal(9, 2), "1.50", "1.50"),
        (array(mapping("int")), array(mapping(["null", "double"])), [{"k": 1}], [{"k": 1.0}]),
        (record("In", a="int"), record("In", b=field("int", aliases=["a"])), {"a": 1}, {"b": 1}),
        (record("In"), {**record("Out"), "aliases": ["In"]}, {}, {}),
        (record("In"), record("In", a=field(["double", "null"], default=None)), {}, {"a": None}),
        (
            record("In"),
            record("In", day=field(logical("date", "int"), default=1)),
            {},
            {"day": "1970-01-02"},
        ),
        (
            [record("A", a="int"), record("B", b="int")],
            [record("B", b="int", c=field("int", default=3)), record("A", a="int")],
            {"b": 2},
            {"b": 2, "c": 3},
        ),
    ],
)
def test_a_compatible_change_reads_both_ways(old, new, value, read):
    first, second = table(v=old), table(v=new)
    history(first).check_next(second, force=False)
    assert repr(read_across(first, second, v=value)) == repr(({"v": read}, 2))
    assert repr(read_across(second, first, backwards=True, v=read)) == repr(({"v": value}, 1))


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("long", "int", "v"),
        ("long", "double", "v"),
        ("int", "float", "v"),
        ("double", "float", "v"),
        ("bytes", "string", "v"),
        ("string", "bytes", "v"),
        (["null", "int"], "int", "v"),
        ("long", logical("timestamp-millis"), "v"),
        (logical("timestamp-millis"), "long", "v"),
        (logical("timestamp-millis"), logical("timestamp-micros"), "v"),
        (logical("timestamp-millis"), logical("local-timestamp-millis"), "v"),
        (decimal(9, 2), decimal(9, 3), "v"),
        (decimal(9, 2), decimal(8, 2), "v"),
        (fixed(2), fixed(3), "v"),
        (enum("A", "B"), {**enum("A"), "default": "A"}, "v"),
        (enum("A"), enum("A", name="Other"), "v"),
        (array("int"), mapping("int"), "v"),
        (record("In"), record("Out"), "v"),
        (array(record("In", a="int")), array(record("In")), "v.a"),
        (record("In"), record("In", a=["null", "int"]), "v.a"),
        (record("In", a="int", b="int"), record("In", b=field("int", aliases=["a"])), "v.a"),
    ],
)
def test_a_change_that_could_lose_or_alter_a_value_needs_force(old, new, path):
    versions = history(table(v=old))
    with pytest.raises(IncompatibleSchema, match="force=true") as refusal:
        versions.check_next(table(v=new), force=False)
    assert refusal.value.extra == {"field": path, "version": 1}
    versions.check_next(table(v=new), force=True)


@pytest.mark.parametrize("third", ["int", field("int", default=2)])
def test_a_default_that_older_documents_rely_on_must_stay(third):
    versions = history(table(), table(v=field("int", default=1)))
    with pytest.raises(IncompatibleSchema, match=r"version 1: the field 'v'") as refusal:
        versions.check_next(table(v=third), force=False)
    assert refusal.value.extra == {"field": "v", "version": 1}


def test_other_defaults_may_change():
    added = field(record("In", a="int"), default={"a": 1})
    grown = field(record("In", a="long", b=field("int", default=2)), default={"a": 1})
    versions = history(table(v=field("int", default=1)), table(v="int", w=added))
    versions.check_next(table(v=field("int", default=2), w=grown), force=False)


def test_a_renamed_field_cannot_hand_its_old_values_to_another():
    versions = history(table(a="int"), table(b=field("int", aliases=["a"])))
    reused = table(a=field("int", default=0), b=field("int", default=0))
    with pytest.raises(IncompatibleSchema, match="aliases"):
        versions.check_next(reused, force=False)


@pytest.mark.parametrize(
    "changed", [record(id="string"), record(key=field("long", aliases=["id"]))]
)
def test_not_even_force_changes_the_key(changed):
    with pytest.raises(IncompatibleSchema, match="part of the key"):
        history(table()).check_next(Schema.parse(changed), force=True)


@pytest.mark.parametrize(
    ("old", "new", "readable", "unreadable"),
    [
        ("long", "int", 5, 2**40),
        ("double", "float", 0.1, 0.10000000149011612),
        (["null", "string"], "string", "a", None),
        (enum("A", "B"), {**enum("A"), "default": "A"}, "A", "B"),
        (["int", "string"], ["int", "bytes"], 1, "QQ=="),
    ],
)
def test_a_document_that_a_version_cannot_read_comes_in_its_own(old, new, readable, unreadable):
    writer, reader = table(v=old), table(v=new)
    assert read_across(writer, reader, v=readable) == ({"v": readable}, 2)
    assert read_across(writer, reader, v=unreadable) == ({"v": unreadable}, 1)
    assert read_across(writer, reader, backwards=True, v=unreadable) == ({"v": unreadable}, 2)


def test_a_field_dropped_by_force_is_hidden():
    assert read_across(table(a="int", b="int"), table(a="int"), a=1, b=2) == ({"a": 1}, 2)


def test_new_defaults_cannot_blow_a_read_up():
    large = field("string", default="x" * 100_000)
    old, new = table(v=array(record("In"))), table(v=array(record("In", a=large)))
    assert read_across(old, new, v=[{}] * 10_000)[1] == 1


def test_documents_do_not_share_their_defaults():
    old, new = table(), table(v=field(array("int"), default=[]))
    versions, body = history(old, new), old.encode({"id": 1})
    versions.read(old.id, body)[0]["v"].append(1)
    assert versions.read(old.id, body)[0]["v"] == []


def test_versions():
    first, second = table(), table(v=field("int", default=0))
    versions = history(first, second)
    assert (versions.schema(1), versions.schema(None)) == (first, second)
    assert versions.version_of(second.id) == 2
    assert first.id in versions
    assert 1 not in versions
    for version in (0, 3):
        with pytest.raises(VersionNotFound, match="from 1 to 2"):
            versions.schema(version)


def evolve(kind, random):
    """Makes compatible changes in place: every record gains the field "extra"."""
    if isinstance(kind, list):
        for branch in kind:
            evolve(branch, random)
    elif isinstance(kind, dict):
        evolve(kind.get("items") or kind.get("values"), random)
        if "symbols" in kind:
            kind["symbols"] = ["NEW", *kind["symbols"]]
        for member in kind.get("fields", ()):
            evolve(member["type"], random)
            if member["type"] in ("int", "float") and random.random() < 0.5:
                member["type"] = {"int": "long", "float": "double"}[member["type"]]
                member.pop("default", None)
        if "fields" in kind:
            kind["fields"].append({"name": "extra", "type": "string", "default": "unset"})
            random.shuffle(kind["fields"])


def with_extras(value, change):
    if isinstance(value, list):
        return [with_extras(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: with_extras(item, change) for key, item in value.items()}
    return change(members) if members.get("extra") == "unset" else members


@pytest.mark.filterwarnings("ignore::avro.errors.IgnoredLogicalType")
@given(schemas_with_documents(), st.randoms(use_true_random=True))
def test_compatible_versions_lose_nothing_in_either_direction(case, random):
    definition, documents = case
    evolve(evolved := copy.deepcopy(definition), random)
    old, new = Schema.parse(definition), Schema.parse(evolved)
    history(old).check_next(new, force=False)
    reader, writer = (
        avro.schema.parse(json.dumps(without_logical_types(d))) for d in (evolved, definition)
    )
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
    assert verdict.compatibility is SchemaCompatibilityType.compatible

    versions = history(old, new)
    for document in documents:
        key = (document["id"],)
        upgraded, version = versions.read(old.id, old.encode(document))
        assert version == 2
        without = with_extras(upgraded, lambda m: {k: v for k, v in m.items() if k != "extra"})
        assert without == document

        numbered = with_extras(upgraded, lambda m: {**m, "extra": str(random.random())})
        stored = versions.put(key, numbered, None)
        assert versions.read(new.id, stored.body, 1) == (document, 1)
        for rewritten in (
            versions.put(key, document, stored, 1),
            versions.patch(key, {}, stored, 1),
        ):
            assert versions.read(rewritten.schema_id, rewritten.body) == (numbered, 2)
