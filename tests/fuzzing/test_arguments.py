"""What the commands read beside plain flags: lists, origins, filters and `--schema` files."""

import io
import json
from contextlib import suppress

import click
import pytest
from hypothesis import given

from espresso.cli import create, options, selection, tail
from espresso.cli.mirror import _sqlite_file
from espresso.model.errors import InvalidJson, InvalidKey, InvalidQuery, InvalidSchema
from espresso.model.json_text import compact_json, parse_json
from espresso.schema import Schema
from tests.fuzzing import shop
from tests.fuzzing.mutations import RANDOM, damaged, examples, or_refused, varied
from tests.schema.builders import history


def argument(valid, random):
    """As Python decodes it from the command line, which has any bytes but zero."""
    data = random.choice([damaged(valid, random).encode(), damaged(valid.encode(), random)])
    return data.replace(b"\0", b"").decode(errors="surrogateescape")


@examples(5)
@given(RANDOM)
def test_a_schema_file_is_refused_or_gives_the_schema_that_it_spells(random):
    valid = shop.SCHEMA.definition
    for encoding in ["utf-8", "utf-8-sig", "utf-16"] * 5:
        text = json.dumps(valid, indent=random.choice([None, 1]))
        for data in (
            damaged(text.encode(encoding), random),
            damaged(text, random).encode(encoding),
            json.dumps(varied(valid, valid, random)).encode(encoding),
        ):
            file = io.BytesIO(data)
            file.name = "a.avsc"
            with or_refused(InvalidSchema):
                definition = create._read_schema(file)
                assert definition == json.loads(data)
                assert Schema.parse(parse_json(compact_json(definition))).definition == definition


@examples(5)
@given(RANDOM)
def test_a_list_is_refused_or_comes_back_from_its_text(random):
    for _ in range(40):
        with suppress(ValueError):
            groups = create._groups(text := argument("a, [b.c, d],e", random))
            spelled = [one if isinstance(one, str) else f"[{','.join(one)}]" for one in groups]
            assert "".join(",".join(spelled).split()) == "".join(text.split())
        with suppress(ValueError):
            pins = tail._versions(argument("orders:1, a:b:20", random))
            pairs = [f"{t}:{v}" for t, v in pins.items()] if isinstance(pins, dict) else [str(pins)]
            assert tail._versions(",".join(pairs)) == pins
        with suppress(ValueError):
            roles = options.roles(text := argument("storage, router", random))
            assert set(roles) == set(options.names(text))


@examples(5)
@given(RANDOM)
def test_an_origin_is_refused_or_is_spelled_as_a_browser_sends_it(random):
    for valid in ["https://Shop.example:443/", "http://[::1]:8000,http://bücher.example"] * 40:
        with suppress(click.BadParameter):
            for origin in options.origins(None, None, [argument(valid, random)]):
                assert origin.isascii()
                assert options.origins(None, None, [origin]) == (origin,)


def test_an_origin_with_a_foreign_name_has_no_capitals():
    assert options.origins(None, None, ["https://Shop.😀"]) == ("https://shop.xn--e28h",)


def test_an_origin_with_no_address_in_its_brackets_is_refused():
    with pytest.raises(click.BadParameter):
        options.origins(None, None, ["http://[:<1]:8000"])


@examples(5)
@given(RANDOM)
def test_a_password_in_an_argument_is_never_quoted(random):
    for parse, valid in [
        (options.secret, "hunter2"),
        (options.credentials, "ann:hunter2"),
        (lambda text: options.zookeeper_address(f"{text}@zk:2181"), "ann:hunter2"),
        (lambda text: _sqlite_file(None, None, f"postgresql://{text}"), "ann:hunter2@db/a.csv"),
    ] * 10:
        try:
            said = parse(argument(valid, random))
        except click.UsageError as refusal:
            said = refusal.message
            assert "hunter2" not in said
        assert said.isascii()


@examples(5)
@given(RANDOM)
def test_a_selection_is_refused_or_can_be_sent(random):
    schemas = history(shop.SCHEMA)
    for valid in ["name=é", *map(json.dumps, shop.FILTERS[:4])] * 8:
        prefix, where = random.choice([[], [argument("12", random)]]), argument(valid, random)
        with or_refused((InvalidJson, InvalidKey, InvalidQuery)):
            key, sent = selection.typed(schemas, prefix, [where])
            assert list(map(str, key)) == prefix
            assert json.loads(bytes(sent)) == [
                json.loads(where) if selection.is_filter(where) else where
            ]
