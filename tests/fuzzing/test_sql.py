"""The SQL of users' views and triggers on a mirror, judged by what SQLite itself makes of it."""

import sqlite3
from contextlib import closing

from hypothesis import given

from databus.mirror.sqlite.layout import NameChanges
from databus.mirror.sqlite.user_objects import UserObjects
from tests.fuzzing.mutations import RANDOM, damaged, examples

_GONE = {"old", 'o"d', "o`d é"}
_TABLES = """
CREATE TABLE t (id, old, "o""d", "o`d é"); INSERT INTO t VALUES (1, 2, 3, 4);
CREATE TABLE seen (value);
"""
_REPLACE = "DROP TABLE t; CREATE TABLE t (id); INSERT INTO t VALUES (1)"
_VALUES = ['"old"', '"OLD"', '"o""d"', '"o`d é"', "`o``d é`", '[o"d]', "old", "id", "'old'"]
_DECOYS = ["", "/* ' */", '/*\n"*/', "-- [`\n", "'--' ||", "'it''s /*' ||", "'[]' ->> '$.\"a\"' IS"]
_STARTS = {
    "CREATE VIEW mine AS SELECT {} FROM t": "SELECT * FROM mine",
    "CREATE TRIGGER mine AFTER UPDATE ON t BEGIN INSERT INTO seen SELECT {} FROM t; END": (
        "DELETE FROM seen; UPDATE t SET id = 1; SELECT * FROM seen"
    ),
}


def run(connection, script):
    return [connection.execute(statement).fetchall() for statement in script.split(";")][-1]


def outcome_and_reads(connection, use):
    reads = set()

    def note(action, _table, column, *_):
        if action == sqlite3.SQLITE_READ:
            reads.add(column)
        return sqlite3.SQLITE_OK

    connection.set_authorizer(note)
    outcome = run(connection, use)
    connection.set_authorizer(None)
    return outcome, reads


@examples(10)
@given(RANDOM)
def test_a_view_or_a_trigger_is_dropped_or_means_what_it_did(random):
    for create, use in [*_STARTS.items()] * 15:
        value = " || ".join(f"{random.choice(_DECOYS)} {random.choice(_VALUES)}" for _ in range(2))
        value = random.choice([value, damaged(value, random)])
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.executescript(_TABLES)
            try:
                connection.execute(create.format(f"({value})"))
                before, reads = outcome_and_reads(connection, use)
            except (sqlite3.Error, ValueError):
                continue
            with UserObjects(connection).kept("t", NameChanges({}, _GONE, _GONE, set(), set())):
                run(connection, _REPLACE)
            if run(connection, "SELECT 1 FROM sqlite_master WHERE name = 'mine'"):
                assert run(connection, use) == before, value
            else:
                # A trigger cannot be tried, so it goes for any such name, even that of an alias.
                assert reads & _GONE or "TRIGGER" in create, value
