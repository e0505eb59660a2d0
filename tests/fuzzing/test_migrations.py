"""Files of format 1 with one value spoilt, which SQLite cannot notice, as they are upgraded."""

import asyncio
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given
from msgspec import msgpack

from databus.mirror import open_mirror
from espresso.model.errors import SetupError
from espresso.model.json_text import compact_json, parse_json
from espresso.storage.files import log_folder
from espresso.storage.store import open_store
from tests.formats.helpers import sql, unpack
from tests.fuzzing.mutations import RANDOM, damaged, examples, hostile, or_refused
from tests.storage.log.helpers import read
from tests.storage.test_upgrade import FIXTURE

_DATA_FILE = "east/databases/cd9a91400d097ff6.sqlite"
_LOG = "SELECT replica, scn FROM log ORDER BY 1, 2"


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    released = unpack(FIXTURE, tmp_path_factory.mktemp("released"))
    sql(released / _DATA_FILE, "PRAGMA wal_checkpoint(TRUNCATE)")
    return lambda name: Path(shutil.copy(released / name, mkdtemp(dir=released)))


def spoil(path, table, column, change, random):
    values = sql(path, f'SELECT DISTINCT "{column}" FROM {table} WHERE "{column}" NOT NULL')
    (value,) = random.choice(values)
    sql(path, f'UPDATE {table} SET "{column}" = ? WHERE "{column}" = ?', change(value), value)


async def upgraded_log(path, retention=2**30):
    async with open_store(path, retention) as store:
        replicas = sorted(stored.id for stored in await store.replicas())
        return [(id, entry.scn) for id in replicas for entry in await read(store.log, id)]


@examples(3)
@given(random=RANDOM)
def test_a_spoilt_log_is_left_in_format_1_or_keeps_every_entry_in_its_place(copy_of, random):
    def change(data):
        changed = msgpack.encode(hostile(msgpack.decode(data), random))
        return random.choice([changed, damaged(data, random)])

    for _ in range(5):
        spoil(path := copy_of(_DATA_FILE), "log", "entry", change, random)
        log = sql(path, _LOG)
        try:
            assert asyncio.run(upgraded_log(path)) == log
        except SetupError:
            assert (sql(path, "PRAGMA user_version"), sql(path, _LOG)) == ([(1,)], log)
        shutil.rmtree(path.parent)


@pytest.mark.parametrize(
    "fields",
    [{0: 5}, {1: 0}, {1: -1}, {2: 2**63}, {2: "a"}],
    ids=["scn", "previous", "negative", "time", "shape"],
)
async def test_a_lower_retention_gets_past_a_damaged_entry_that_is_applied(copy_of, fields):
    path = copy_of(_DATA_FILE)
    applied = "FROM log JOIN replicas ON replicas.id = replica WHERE scn = applied"
    (id, data), *_ = sql(path, f"SELECT log.id, entry {applied} ORDER BY scn DESC")
    entry = [fields.get(index, field) for index, field in enumerate(msgpack.decode(data))]
    sql(path, "UPDATE log SET entry = ? WHERE id = ?", msgpack.encode(entry), id)
    with pytest.raises(SetupError, match=r"is damaged.*--log-retention"):
        await upgraded_log(path)
    assert list(log_folder(path).iterdir()) == []
    assert await upgraded_log(path, retention=0)


@examples(2)
@given(random=RANDOM)
def test_a_damaged_note_of_an_index_s_progress_is_refused_or_read(copy_of, random):
    for _ in range(2):
        spoil(path := copy_of(_DATA_FILE), "builds", "build", lambda b: damaged(b, random), random)
        with or_refused(SetupError):
            assert asyncio.run(upgraded_log(path))
        shutil.rmtree(path.parent)


@examples(3)
@given(random=RANDOM)
def test_a_spoilt_mirror_is_left_in_format_1_or_keeps_every_row(copy_of, random):
    """Its user may have written to it."""

    def as_json(text):
        changed = compact_json(hostile(parse_json(text.encode()), random)).decode()
        return random.choice([changed, changed, damaged(text, random)])

    def keys_of(mirror):
        return {name: definition.key for name, definition in mirror.definitions.items()}

    def as_cell(value):
        return random.choice([damaged(str(value), random), 7, 1.5, b"\xff"])

    with open_mirror(copy_of("mirror.sqlite")) as mirror:
        counts, keys = mirror.counts(), keys_of(mirror)
    cells = ["flag", "raw", "tags", "either", "price", "at", "_version"]
    for place in [
        *[("_espresso_tables", column, as_json) for column in ("definition", "columns")] * 2,
        *(("samples", column, as_cell) for column in random.sample(cells, 3)),
    ]:
        spoil(path := copy_of("mirror.sqlite"), *place, random)
        try:
            with open_mirror(path) as mirror:
                assert mirror.counts() == counts or keys_of(mirror) != keys
        except SetupError:
            assert sql(path, "PRAGMA user_version") == [(1,)]
        shutil.rmtree(path.parent)


def test_a_mirror_s_missing_column_is_not_filled_with_its_name(copy_of):
    sql(path := copy_of("mirror.sqlite"), "ALTER TABLE messages RENAME subject TO title")
    with pytest.raises(SetupError, match=r"no such column: t\.subject"), open_mirror(path):
        pass
