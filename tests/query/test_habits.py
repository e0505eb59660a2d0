"""What users of SQL and MongoDB write out of habit either works, or is refused with the fix."""

import json

import pytest

from espresso.model.literals import text_clause
from tests.router.api.helpers import refused

LOOKS_LIKE_SQL = ["'paid'", '"paid"', ">paid", "<b>", " paid", "0 AND n<5", '"a" or b="c"']


@pytest.fixture
async def table(create):
    return await create({}, open=True)


def detail(answer, status=400, code="invalid_query"):
    return refused(answer, status, code)["detail"]


async def test_clauses_in_sql_get_the_right_spelling(table):
    for clause, advice in {
        "status!='paid'": 'Write "status!=paid"',
        "status='paid'": 'Write "status=paid"',
        'box="a"': 'Write "box=a"',
        "status!= paid": 'Write "status!=paid"',
        "status<>paid": 'Write "status!=paid"',
        "stock=>0": 'Write "stock>=0"',
        "stock=<0": 'Write "stock<=0"',
        "stock>0 AND price<500": "one condition",
        'a!="x" or b="y"': "one condition",
        "a is null and b is null": "of its own",
        '"status"!=paid': "no quotes",
        "NOT a is null": "no NOT",
    }.items():
        assert advice in detail(await table.ask(clause)), clause
    await table.put([{"a": "salt and pepper"}, {"a": None}, {}, {"a": "null"}])
    assert await table.ids("a=salt and pepper") == [0]
    assert await table.ids("a IS NULL") == [1, 2]
    assert await table.ids("a is not null") == await table.ids("`a` IS NOT NULL") == [0, 3]


@pytest.mark.parametrize("is_declared", [True, False])
async def test_text_that_looks_like_sql_can_be_found(create, is_declared):
    table = await create({"a": "string"} if is_declared else {}, open=not is_declared)
    await table.put([{"a": text} for text in LOOKS_LIKE_SQL])
    for id, text in enumerate(LOOKS_LIKE_SQL):
        assert await table.ids(text_clause("a", "=", text)) == [id]
        assert await table.count(text_clause("a", "!=", text)) == len(LOOKS_LIKE_SQL) - 1
        if is_declared:
            assert await table.ids(f"a={text}") == [id]


async def test_a_delete_takes_no_quotes_for_text(create, espresso, db):
    table = await create({"a": ["null", "string"]})
    await table.put([{"a": "paid"}, {"a": None}])
    assert "Quotes" in detail(await table.ask('a!="paid"'))
    delete = "delete", db, "rows", "--apply", "--where"
    assert "Quotes" in espresso.refusal(*delete, "a>'x'")
    assert "twice" in espresso.refusal(*delete, '{"id": {"$gt": 5}, "id": {"$lt": 9}}')
    espresso(*delete, "a is not null")
    assert await table.ids() == [1]


async def test_an_expression_is_not_taken_for_a_name(table, http, db):
    def total(name):
        return http.post(f"/{db}/_aggregate", {"table": "rows", "values": {"v": {"$sum": name}}})

    await table.put([{"price desc": 2, "*": 1, "total*2": 3}, {"price desc": 1}])
    for name in ("price desc", "price ASC", "$price", "price:-1", "a,b", "lower(name)"):
        assert "backticks" in detail(await table.query(order=[name]))
    assert "spaces" in detail(await table.ask(order="a, b"))
    for name, advice in {"*": "whole documents", "-name": "excluded", "a.*": "wildcards"}.items():
        assert advice in detail(await table.query(fields=[name]))
    for name in ("total*2", "a+b", "a - b"):
        assert "Nothing is computed" in detail(await total(name))
    for setting in ({"indexes": ["a", "-b"]}, {"unique": [["a", "b desc"]]}, {"search": ["*"]}):
        assert "backticks" in detail(await table.define(**setting), 422, "invalid_schema")

    assert await table.found(order=["`price desc`"]) == [1, 0]
    assert (await table.query(fields=["`*`"])).json["documents"][0]["document"] == {"*": 1}
    assert (await total("`total*2`")).json["groups"] == [{"v": 3}]
    await table.change(indexes=["`-b`"])


async def test_no_part_of_a_filter_or_an_update_is_dropped_or_misread(table, http, db):
    await table.put([{"at": {"$date": "2024"}}])
    body = b'{"table": "rows", "key": ["a", 0], %s}'
    twice = body % b'"where": {"$or": [{"n": {"$gt": 5}, "n": {"$lt": 50}}]}'
    assert "'n' twice" in detail(await http.post(f"/{db}/_query", twice))
    twice = body % b'"update": {"$set": {"a": 1}, "$set": {"b": 1}}'
    assert "'$set' twice" in detail(await http.post(f"/{db}/_update", twice), code="invalid_update")
    date = {"$date": "2024"}
    for condition in (date, {"$eq": date}, {"$ne": date}, {"$gt": date}, {"$nin": [date]}):
        assert "as documents show it" in detail(await table.query(where={"at": condition}))
    assert await table.found(where={"at.$date": "2024"}) == [0]


async def test_an_update_is_not_stored_as_data(table, http, db):
    url, stored = f"/{db}/rows/a/0", {"lines": [{"n": 1}], "o": {"p": {}}, "o.x": 1}
    await table.put([stored])
    for method, body, advice in (
        ("PATCH", {"$inc": {"n": 1}, "a": 1}, "_update"),
        ("PUT", {"$set": {"n": 1}, "$mul": {"m": 2}}, "_update"),
        ("PATCH", {"lines.0.n": 5}, "$set"),
        ("PATCH", {"o": {"p.q": None}}, "$unset"),
    ):
        assert advice in detail(await http.request(method, url, body), 422, "invalid_document")
    assert (await http.get(url)).json == {"box": "a", "id": 0, **stored}

    assert (await http.request("PATCH", url, {"o.x": 2, "example.com": 1})).status == 200
    assert (await http.put(url, {"id": 0, "$set": {"n": 1}})).status == 200
    row = json.dumps({"$set": {"n": 1}}).encode()
    assert (await http.post(f"/{db}/_import?table=log", row)).status == 201
    (item,) = (await http.get(f"/{db}/log")).json["documents"]
    assert item["document"]["$set"] == {"n": 1}


async def test_a_body_of_another_shape_gets_the_right_one(table, http, db):
    def update(**body):
        return http.post(
            f"/{db}/_update", {"table": "rows", "update": {"$inc": {"n": "1"}}, **body}
        )

    bulk = {"operations": [{"op": "delete", "table": "rows", "key": ["a", 1], "filter": {}}]}
    for advice, answer in {
        "table, key, where, search, order": await table.query(sort={}),
        "op, document, update": await http.post(f"/{db}/_bulk", bulk),
        '["-price", "name"]': await table.query(order={"price": -1}),
        '["status", ["customer"': await table.define(indexes=[{"status": 1}]),
        "_update_many": await update(where={}),
        '["bob", 1]': await update(key="a"),
        "put, ": await http.post(f"/{db}/_transaction", {"operations": [{"op": "insert"}]}),
    }.items():
        assert advice in detail(answer, code="bad_request")
    assert detail(await update(key=["a", 1]), code="invalid_update") == (
        '$inc of "n" has a value that must be a number, not "1".'
    )


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_header_in_another_case_is_pointed_out(create, http, db, is_open):
    await create({}, open=is_open)
    answer = await http.post(f"/{db}/_import?table=rows", b"BOX,id\na,1\n")
    assert "Case counts" in str(answer.json)
