"""Page tokens, cursors, paths and headers that are well formed and hostile, on a real node."""

from email.utils import formatdate
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given

from tests.fuzzing.mutations import NUMBERS, RANDOM, damaged, examples, hostile
from tests.fuzzing.target import opened, sealed

LISTS = [
    {},
    {"order": "subject"},
    {"order": "reads", "where": "subject>h"},
    {"where": "reads=0", "search": '"hi" h*'},
]
DATES = [
    "Sun, 06 Nov 1994 08:49:37 GMT",
    "Sunday, 06-Nov-94 08:49:37 GMT",
    "Sun Nov  6 08:49:37 1994",
]


@examples(3)
@given(random=RANDOM)
def test_a_forged_page_token_gives_an_end_of_its_list(target, random):
    for options in LISTS:
        query = urlencode({**options, "reverse": random.choice(["true", "false"])})
        path = f"/indexed{random.choice(['', '/bob'])}?{query}"
        whole = target.ask("GET", path).json["documents"]
        listing, after, *_ = opened(target.ask("GET", f"{path}&limit=1").json["next"])
        for _ in range(8):
            answer = target.ask("GET", f"{path}&after={sealed([listing, hostile(after, random)])}")
            if answer.status != 400:
                rest = answer.json["documents"]
                assert rest == whole[len(whole) - len(rest) :]
    target.require_well()


@examples(3)
@given(random=RANDOM)
def test_damaged_paths_and_queries(target, random):
    for options in LISTS * 5:
        query = urlencode({name: damaged(value, random) for name, value in options.items()})
        target.ask("GET", f"/indexed?{query}")
        target.ask("GET", "/indexed/" + quote(damaged("b%C3%B6b/1", random), safe="/%"))
        stream = damaged("partitions=0,1&tables=indexed&since=now&format=rows", random)
        target.ask("GET", "/_changes?follow=false&" + quote(stream, safe="&=%"))
    target.require_well()


@examples(3)
@given(random=RANDOM)
def test_damaged_headers(target, random):
    etag = target.ask("GET", "/indexed/bob/1").headers["ETag"]
    valid = [
        ("If-Match", f'W/"a", {etag}'),
        ("If-None-Match", etag),
        ("Espresso-Schema-Version", "1"),
        ("Idempotency-Key", "a"),
        ("Host", "localhost:7400"),
        ("Origin", "http://[::1]:7400"),
        ("Content-Encoding", "identity"),
        *((name, date) for name in ("If-Modified-Since", "If-Unmodified-Since") for date in DATES),
    ]
    for name, value in valid * 3:
        headers = {name: "".join(c for c in damaged(value, random) if c not in "\0\n")}
        target.ask("GET", "/indexed/bob/1", None, headers)
        target.ask("PATCH", "/indexed/eve/3", {}, headers)
    target.require_well()


@pytest.mark.parametrize(
    "date", ["Fri, 31 Feb 2090 00:00:00 GMT", "Sun, 01 Jan 1990 9999999:00:00 GMT"]
)
def test_a_date_that_no_calendar_has_is_ignored(target, date):
    assert target.ask("GET", "/indexed/bob/1", None, {"If-Modified-Since": date}).status == 200
    valid = {"If-Modified-Since": formatdate(2**32, usegmt=True)}
    assert target.ask("GET", "/indexed/bob/1", None, valid).status == 304


@examples(3)
@given(random=RANDOM)
def test_a_forged_cursor_is_refused_or_gives_an_end_of_the_stream(target, random):
    def transactions(lines):
        return [(line["partition"], line["scn"]) for line in lines if "origin" in line]

    whole = target.lines()
    cursor = opened(whole[-1]["cursor"])
    for _ in range(30):
        forged = hostile(cursor, random)
        if random.random() < 0.4:
            history, scn, _, _ = cursor[1][0]
            backup = random.choice(
                ["", "20300101T000000000000Z-abcd", "20309999T999999999999Z-abcd"]
            )
            position = [history, scn - random.randrange(5), backup, random.choice([5, *NUMBERS])]
            forged = [cursor[0], {**cursor[1], 0: position}, *cursor[2:]]
        found = transactions(target.lines(since=sealed(forged), bootstrap=random.random() < 0.3))
        for partition in (0, 1):
            all_, some = (
                [scn for p, scn in ts if p == partition] for ts in (transactions(whole), found)
            )
            assert some == all_[len(all_) - len(some) :]
    target.require_well()


def test_a_cursor_beyond_the_end_of_any_file_is_refused(target):
    database, positions, *rest = opened(target.lines()[-1]["cursor"])
    positions[0][2:] = "20300101T000000000000Z-abcd", 2**63
    assert target.lines(since=sealed([database, positions, *rest]))[0]["code"] == "invalid_cursor"


@examples(1)
@given(random=RANDOM)
def test_a_forged_checkpoint_is_refused_or_makes_a_group_that_works(target, random):
    cursor = opened(target.lines(tables=["indexed"])[-1]["cursor"])
    for _ in range(15):
        forged = [cursor[0], hostile(cursor[1], random), *cursor[2:]]
        forged = random.choice([forged, hostile(cursor, random)])
        if target.ask("PUT", "/_groups/g", {"cursor": sealed(forged)}).status == 200:
            assert target.ask("GET", "/_groups/g").status == 200
            target.lines(group="g")
            assert target.ask("DELETE", "/_groups/g").status == 204
    target.require_well()


@examples(2)
@given(random=RANDOM)
def test_forged_migration_tokens_pins_and_ids_of_conflicts(target, random):
    database = opened(target.lines()[-1]["cursor"])[0]
    migration = [database, 2, 1, 1, b"key", [7]]
    assert target.ask("POST", f"/_migrate?table=indexed&after={sealed(migration)}").status == 200
    for _ in range(15):
        target.ask("POST", f"/_migrate?table=indexed&after={sealed(hostile(migration, random))}")
        pin = quote(damaged("indexed:1,messages:1", random))
        target.ask("GET", f"/_changes?follow=false&schema_version={pin}")
        id = f"{damaged('1', random)}-{random.choice(['a' * 64, damaged('a' * 64, random)])}"
        assert target.ask("DELETE", f"/_conflicts/{quote(id, safe='')}").status >= 400
    assert len(target.ask("GET", "/indexed").json["documents"]) == 4
    target.require_well()
