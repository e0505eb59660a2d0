"""Every change to a data file, as a row for the temporary view `steps`, whose triggers make it.

A whole batch is then one INSERT: one transaction, one sync, and one release of the GIL. With a
call per row, the writer's thread would queue behind the busy event loop for each of them.
"""

from collections.abc import Sequence

from msgspec import msgpack

from espresso.model.entries import Entry

Step = tuple[int | bytes | None, ...]

WIDTH = 8
NOTHING: Step = (0,) * WIDTH
SWEEP_ROWS = 1000

_actions: list[str] = []
_encode = msgpack.Encoder().encode


def _action(sql: str) -> int:
    """Registers SQL, in which `new.replica` and `new.a` to `new.f` are a step's values."""
    _actions.append(sql)
    return len(_actions)


def _step(action: int, *values: int | bytes | None) -> Step:
    return (action, *values, *NOTHING)[:WIDTH]


def triggers() -> str:
    view = (
        "CREATE TEMP VIEW steps (action, replica, a, b, c, d, e, f) AS VALUES (0,0,0,0,0,0,0,0);\n"
    )
    return view + "\n".join(
        f"CREATE TEMP TRIGGER step_{number} INSTEAD OF INSERT ON steps "
        f"WHEN new.action = {number} BEGIN {sql}; END;"
        for number, sql in enumerate(_actions, start=1)
    )


_ADD_REPLICA = _action(
    "INSERT INTO replicas (id, partition, identity, history) "
    "VALUES (new.replica, new.a, new.b, new.c)"
)
_SET_STATE = _action(
    "UPDATE replicas SET generation = coalesce(new.a, generation), "
    "history = coalesce(new.b, history) WHERE id = new.replica"
)
_TRUNCATE = _action("DELETE FROM log WHERE replica = new.replica AND scn > new.a")
_LOG = _action(
    "INSERT INTO log (replica, scn, entry) VALUES (new.replica, new.a, new.b) "
    "ON CONFLICT DO UPDATE SET entry = excluded.entry"
)
_PUT_ROW = _action(
    "INSERT INTO rows (replica, tbl, key, schema, version, expires, body) "
    "VALUES (new.replica, new.a, new.b, new.c, new.d, new.e, new.f) "
    "ON CONFLICT DO UPDATE SET schema = excluded.schema, version = excluded.version, "
    "expires = excluded.expires, body = excluded.body"
)
# Old tombstones and answers go as new rows come, by the log's time, so they need no timer.
_ADVANCE = _action(
    "UPDATE replicas SET applied = new.a, time = new.b WHERE id = new.replica; "
    "DELETE FROM rows WHERE id IN (SELECT id FROM rows "
    "WHERE replica = new.replica AND expires < new.b LIMIT 200)"
)
_DISCARD = _action("UPDATE replicas SET partition = NULL WHERE id = new.replica")
_SWEEP_REPLICA = _action(
    "DELETE FROM rows WHERE id IN "
    f"(SELECT id FROM rows WHERE replica = new.replica LIMIT {SWEEP_ROWS}); "
    "DELETE FROM log WHERE id IN "
    f"(SELECT id FROM log WHERE replica = new.replica LIMIT {SWEEP_ROWS}); "
    "DELETE FROM erased WHERE replica = new.replica; "
    "DELETE FROM replicas WHERE id = new.replica "
    "AND NOT EXISTS (SELECT 1 FROM rows WHERE replica = new.replica) "
    "AND NOT EXISTS (SELECT 1 FROM log WHERE replica = new.replica)"
)
_SWEEP_TABLE = _action(
    "DELETE FROM rows WHERE id IN "
    f"(SELECT id FROM rows WHERE replica = new.replica AND tbl = new.a LIMIT {SWEEP_ROWS}); "
    "INSERT INTO erased SELECT new.replica, new.a "
    "WHERE NOT EXISTS (SELECT 1 FROM rows WHERE replica = new.replica AND tbl = new.a)"
)


def add_replica(replica: int, partition: int, identity: int, history: int) -> Step:
    return _step(_ADD_REPLICA, replica, partition, identity, history)


def set_generation(replica: int, generation: int) -> Step:
    return _step(_SET_STATE, replica, generation, None)


def set_history(replica: int, history: int) -> Step:
    return _step(_SET_STATE, replica, None, history)


def truncate_log(replica: int, after: int) -> Step:
    return _step(_TRUNCATE, replica, after)


def log(replica: int, entry: Entry) -> Step:
    return (_LOG, replica, entry.scn, _encode(entry), 0, 0, 0, 0)


def apply(replica: int, entries: Sequence[Entry]) -> list[Step]:
    rows = (change.row for entry in entries for change in entry.changes)
    return [
        *(
            (_PUT_ROW, replica, r.table, r.key, r.schema, r.version, r.expires, r.body)
            for r in rows
        ),
        _step(_ADVANCE, replica, entries[-1].scn, entries[-1].time),
    ]


def discard_replica(replica: int) -> Step:
    return _step(_DISCARD, replica)


def sweep_replica(replica: int) -> Step:
    """Removes a page of a discarded replica, and the replica itself with the last page."""
    return _step(_SWEEP_REPLICA, replica)


def sweep_table(replica: int, table: int) -> Step:
    """Removes a page of a dropped table's rows, and marks the table erased with the last page."""
    return _step(_SWEEP_TABLE, replica, table)
