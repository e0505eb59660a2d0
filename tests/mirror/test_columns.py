import json

from tests.mirror.helpers import ID, columns, field, mirror_once, query, record, tables

DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 40, "scale": 2}
NANOS = {"type": "long", "logicalType": "timestamp-nanos"}
HOSTILE = "'); DROP TABLE things; --\x00\"é"
# By field: its Avro type, a value, its column's type and what that holds.
KINDS = {
    "big": ("long", -(2**63), "INTEGER", -(2**63)),
    "flag": ("boolean", True, "INTEGER", 1),
    "ratio": ("float", 0.1, "REAL", 0.1),
    "whole": ("double", 3.0, "REAL", 3.0),
    "digits": ("string", "007", "TEXT", "007"),
    "select": ("string", HOSTILE, "TEXT", HOSTILE),
    "price": (DECIMAL, "9" * 38 + ".10", "TEXT", "9" * 38 + ".10"),
    "at": (NANOS, "2024-05-31T13:45:30.000000001Z", "TEXT", "2024-05-31T13:45:30.000000001Z"),
    "raw": ("bytes", "3q0=", "BLOB", b"\xde\xad"),
    "absent": (["null", "int"], None, "INTEGER", None),
    "nothing": ("null", None, "TEXT", None),
    "number": (["null", "long", "string"], 1, "TEXT", "1"),
    "text": (["null", "long", "string"], "1", "TEXT", '"1"'),
    "tags": ({"type": "array", "items": "string"}, ["a"], "TEXT", '["a"]'),
    "inner": (record(field("n", "int"), name="Inner"), {"n": 1}, "TEXT", '{"n":1}'),
}


async def test_every_type_has_a_column_that_loses_nothing(client, db, tmp_path):
    path, fields = tmp_path / "copy", [field(name, kind[0]) for name, kind in KINDS.items()]
    await client.schemas.put_table(db, "things", key="id", schema=record(ID, *fields))
    written = await client.table(db, "things").put(1, {n: kind[1] for n, kind in KINDS.items()})
    await mirror_once(client, db, path)
    values = [kind[3] for kind in KINDS.values()]
    assert columns(path, "things") == {"id": "INTEGER"} | {n: kind[2] for n, kind in KINDS.items()}
    assert query(path, "SELECT * FROM things") == [(1, *values, written.etag, 1, None)]
    key = query(path, "SELECT name FROM pragma_table_info('messages') WHERE pk ORDER BY pk")
    assert key == [("mailbox",), ("id",)]

    # A conversion reads each value back from its column.
    wider = record(ID, *fields, field("new", "int", default=7))
    await client.schemas.put_table(db, "things", schema=wider)
    await mirror_once(client, db, path)
    assert query(path, "SELECT * FROM things") == [(1, *values, 7, written.etag, 2, None)]


async def test_names_that_sqlite_would_confuse_are_kept_apart(client, db, tmp_path):
    path, names = tmp_path / "copy", ["a", "A", "a_2", "_ETAG", "rowid"]
    fields = [field(name, "string", default=name) for name in names]
    for number, table in enumerate(["Messages", "sqlite_master", "order", "a-b"]):
        await client.schemas.put_table(db, table, key="id", schema=record(ID, *fields))
        await client.table(db, table).put(number, {})
    await mirror_once(client, db, path)
    assert tables(path) == {"Messages", "messages_2", "_sqlite_master", "order", "a-b"}
    assert query(path, "SELECT id, a, A_3, a_2, _ETAG_2, rowid FROM _sqlite_master") == [
        (1, *names)
    ]

    # What comes later takes no name that is in use.
    await client.schemas.put_table(db, "ORDER", key="id", schema=record(ID))
    newcomer = field("ROWID", "int", default=0)
    await client.schemas.put_table(db, "order", schema=record(ID, newcomer, *fields))
    await mirror_once(client, db, path)
    assert query(path, 'SELECT id, rowid, ROWID_2 FROM "order"') == [(2, "rowid", 0)]
    assert query(path, "SELECT * FROM ORDER_2") == []


async def test_fields_beyond_sqlites_columns_are_kept_as_json(client, db, tmp_path):
    fields = [field(f"f{number}", "int", default=number) for number in range(2100)]
    await client.schemas.put_table(db, "wide", key="id", schema=record(*fields, ID))
    await client.table(db, "wide").put(1, {})
    await mirror_once(client, db, tmp_path / "copy")
    ((id, early, whole),) = query(tmp_path / "copy", "SELECT id, f5, _document FROM wide")
    assert (id, early, json.loads(whole)["f2099"]) == (1, 5, 2099)
