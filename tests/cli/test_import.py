"""`espresso import`, from a user's file to a table."""

import gzip
import json
import subprocess
from decimal import Decimal

import pytest

from tests.cli.test_commands import json_lines
from tests.cli.test_samples import parsed
from tests.support.waiting import until

MONGO = """\
{"_id":{"$oid":"65e6d5040000000000000001"},"at":{"$date":"2024-03-05T08:15:00.5Z"},"n":7}
{"_id":{"$oid":"65e6d5040000000000000002"},"at":{"$date":{"$numberLong":"1709626500500"}},\
"n":{"$numberLong":"9007199254740993"},"in":[{"$numberDecimal":"0.12345678901234567890123"}],\
"odd":{"$numberDouble":"NaN"}}
"""
ITEM = {
    "id": {"S": "a"},
    "n": {"N": "12345678901234567890.5"},
    "m": {"M": {"l": {"L": [{"NULL": True}, {"BOOL": False}]}, "s": {"NS": ["1", "2"]}}},
}
PLAIN_ITEM = {"id": "a", "n": Decimal("12345678901234567890.5")}
PLAIN_ITEM["m"] = {"l": [None, False], "s": [1, 2]}
FEATURE = {"type": "Feature", "id": 1, "geometry": None, "properties": {"name": "Oslo"}}
EXPORTS = {
    "mongoexport": (
        MONGO,
        [
            {"_id": "65e6d5040000000000000001", "at": "2024-03-05T08:15:00.500Z", "n": 7},
            {
                "_id": "65e6d5040000000000000002",
                "at": "2024-03-05T08:15:00.500Z",
                "n": 2**53 + 1,
                "in": [Decimal("0.12345678901234567890123")],
                "odd": {"$numberDouble": "NaN"},
            },
        ],
    ),
    "dynamodb export": (json_lines([{"Item": ITEM}]), [PLAIN_ITEM]),
    "dynamodb scan": (json.dumps({"Items": [ITEM], "Count": 1}, indent=4), [PLAIN_ITEM]),
    "couchdb": (
        '{"total_rows":1,"offset":0,"rows":[\r\n'
        '{"id":"a","key":"a","value":{"rev":"1-x"},"doc":{"_id":"a","_rev":"1-x"}}\r\n]}\n',
        [{"_id": "a", "_rev": "1-x"}],
    ),
    "geojson": (json.dumps({"type": "FeatureCollection", "features": [FEATURE]}), [FEATURE]),
}


@pytest.fixture
def load(espresso, db):
    def run(text, *flags, table="t", status=0):
        return espresso("import", db, table, "-", *flags, input=text, status=status)

    return run


@pytest.fixture
def stored(espresso, db):
    return lambda table="t": parsed(espresso("export", db, table).stdout)


async def test_json_makes_an_open_table_and_its_database(espresso, http, db):
    rows = [{"id": 10, "a": {"b": [1]}}, {"id": 9, "US Gross": None}]
    done = espresso("import", f"{db}-new", "t", "-", input=json.dumps(rows))
    assert done.stdout.splitlines() == [
        f"Created open table {db}-new/t: key (id), fields id (long) and any others.",
        f"Imported 2 rows into {db}-new/t.",
    ]
    assert [item["document"] for item in await http.list_all(f"/{db}-new/t")] == rows[::-1]
    await http.delete(f"/_schemas/{db}-new")


def test_a_key_of_numbers_and_text_is_text_and_says_so(load, stored):
    assert '1 as "1"' in load('{"id": 1}\n{"id": "a"}').stdout
    assert stored() == [{"id": "1"}, {"id": "a"}]


def test_generated_keys_store_each_row_of_each_file_once(espresso, db, load, stored, tmp_path):
    rows = [{"id": 1, "_row": "mine", "n": n} for n in range(12)]
    assert "'id' is not the key, as its values repeat" in load(json_lines(rows)).stdout
    first = stored()
    assert [{name: row[name] for name in rows[0]} for row in first] == rows
    (tmp_path / "again.gz").write_bytes(gzip.compress(json_lines(rows).encode()))
    assert "12 replaced" in espresso("import", db, "t", "again.gz").stdout
    assert stored() == first
    load('{"n": "another file"}')
    assert len(stored()) == 13


def test_an_ambiguous_csv_file_is_read_as_the_flags_say(load, stored):
    text = "id;price;day\n1;1,234;03/05/2024\n"
    assert "--decimal-mark" in load(text, "--date-order", "dmy", status=1).stderr
    load(text, "--date-order", "dmy", "--decimal-mark", "comma")
    assert stored() == [{"id": 1, "price": Decimal("1.234"), "day": "2024-05-03"}]


def test_a_key_that_is_not_the_tables_is_refused(load):
    assert "(mailbox, id)" in load("{}", "--key", "id", table="messages", status=1).stderr
    load('{"mailbox": "a", "id": 1}', "--key", "mailbox,id", table="messages")


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ('[{"id": 1}, {"id": 2}', (), "cut off"),
        ("", (), "no rows"),
        ("name,priceSencha,4", (), "a header and no rows"),
        ("a,b\n", ("--key", "a"), "a header and no rows"),
        ("[1, 2]", (), "must be a JSON object"),
        ('{"a": 1}', ("--key", "b"), "'b'"),
        ("a,b\n1,2\n", ("--key", "c"), "no column 'c'"),
        ('{"a": [{"x": 1}]}', ("--rows", "b"), "--rows a"),
        ('{"a": 1}', ("--encoding", "rot13"), "no encoding"),
        ("a,b\n1,2\n", ("--encoding", "klingon"), "no encoding"),
    ],
)
async def test_a_file_that_cannot_be_read_creates_nothing(espresso, http, text, flags, cause):
    assert cause in espresso.refusal("import", "unmade", "t", "-", *flags, input=text)
    assert (await http.get("/_schemas/unmade")).status == 404


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_is_unwrapped_also_when_it_is_run_again(load, stored, export):
    text, documents = EXPORTS[export]
    load(text)
    load(text)
    assert stored() == documents


async def test_unwrapping_is_asked_for_or_declined(http, db, load, stored):
    load(MONGO, "--no-unwrap")
    assert stored()[0]["_id"] == {"$oid": "65e6d5040000000000000001"}
    await http.put(f"/_schemas/{db}/mine", {"key": ["_id"]})
    assert "--unwrap" in load(MONGO, table="mine", status=1).stdout
    assert "$numberDouble that plain JSON" in load(MONGO, "--unwrap", table="mine").stdout
    assert stored("mine") == EXPORTS["mongoexport"][1]


def test_rows_under_a_key_get_one_message(espresso, db, load, stored):
    text = '{"a":[{"x":1},\n{"x":2}], "page": 1}'
    for table in ("t", "messages"):
        assert "under 'a'. Give --rows a." in espresso.refusal("import", db, table, "-", input=text)
    assert "left out 'page'" in load(text, "--rows", "a").stdout
    assert [row["x"] for row in stored()] == [1, 2]
    load(text, "--rows", ".", table="whole")
    assert stored("whole")[0]["page"] == 1


def test_an_object_with_a_key_is_a_row_whatever_it_holds(load, stored):
    row = {"id": 1, "type": "car", "features": [{"x": 1}], "Items": [{"x": 1}]}
    load(json.dumps(row))
    assert stored() == [row]


def test_errors_are_grouped_by_cause(load):
    rows = [{"mailbox": "a", "id": n, "subjet": "x"} for n in range(10_000)]
    rows += [{"mailbox": "a", "id": n, "reads": f"x{n}"} for n in range(2)]
    printed = load(json_lines(rows), table="messages", status=1).stderr
    # An import that takes long also names each cause when it meets it.
    *at_once, wrong_name, wrong_type = printed.splitlines()
    assert len(at_once) <= 2
    assert "'subjet'" in wrong_name
    assert wrong_name.endswith("10,000 rows have this fault: line 1, line 2, line 3 and more.")
    assert wrong_type.endswith("2 rows have this fault: line 10001, line 10002.")


def test_it_says_how_many_rows_replaced_another(load):
    done = load(json_lines({"k": n % 3167} for n in range(3191)), "--key", "k")
    assert "Imported 3,191 rows" in done.stdout
    assert " 24 replaced another" in done.stdout


def test_nan_is_named_with_its_field(load):
    done = load('{"id": 1, "a": {"b": [NaN]}}\n{"id": 2}', status=1)
    assert done.stderr.startswith("line 1: The field 'a.b[0]' is NaN")


async def test_exporters_spellings_are_read_in_a_file_only(http, db, load, stored):
    types = {
        "id": "int",
        "at": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
        "flags": {"type": "array", "items": "boolean"},
        "day": {"type": "int", "logicalType": "date"},
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    await http.create_table(db, "t", ["id"], {"type": "record", "name": "T", "fields": fields})
    row = {"id": "7", "at": "2024-03-05 08:15:00 UTC", "flags": [1, "no"], "day": "03/05/2024"}
    assert "--date-order" in load(json.dumps(row), status=1).stderr
    assert '"7" as 7' in load(json.dumps(row), "--date-order", "mdy").stdout
    read = {"id": 7, "at": "2024-03-05T08:15:00Z", "flags": [True, False], "day": "2024-03-05"}
    assert stored() == [read]
    assert (await http.put(f"/{db}/t/7", read | {"at": row["at"]})).status == 422


async def test_a_pipe_into_an_existing_table_is_loaded_as_it_comes(espresso, http, db):
    rows = json_lines({"mailbox": "bob", "id": n} for n in range(2001))

    async def has_arrived():
        return (await http.get(f"/{db}/messages/bob/1999")).status == 200

    with espresso.start("import", db, "messages", "-", stdout=subprocess.DEVNULL) as importing:
        importing.stdin.write(rows.encode())
        importing.stdin.flush()
        await until(has_arrived)
        importing.stdin.close()
    assert importing.returncode == 0


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "tsv", "avro", "parquet", "csv.gz"])
@pytest.mark.parametrize("table", ["albums", "tracks", "invoices"])
def test_chinook_needs_no_schema_and_comes_out_equal(espresso, db, samples, stored, table, suffix):
    source = samples / "chinook" / f"{table}.jsonl"
    espresso("import", db, table, source)
    documents = stored(table)
    rows = [{name: value for name, value in row.items() if name != "_row"} for row in documents]
    assert rows == parsed(source.read_text("utf-8"))
    espresso("export", db, table, f"out.{suffix}")
    espresso("import", db, "again", f"out.{suffix}")
    assert stored("again") == documents
