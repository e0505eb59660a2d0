"""Short texts: times, entity tags, names of fields, tokens, events, and sinks' settings."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import click
import pytest
from hypothesis import given
from yarl import URL

from espresso.cli.options import origins
from espresso.client.http import base_url
from espresso.cluster.metadata.records import SinkRecord
from espresso.files.spellings import respelled, takes
from espresso.model import opaque
from espresso.model.conditions import parse_tags
from espresso.model.dotted_names import join_name, split_name, split_names
from espresso.model.errors import BadRequest, InvalidDocument, InvalidQuery, SetupError
from espresso.model.json_text import compact_json, json_lines
from espresso.model.times import moment, past_time, time_text
from espresso.query.expiry_field import expiry_in
from espresso.router.http.auth import _is_own_host
from espresso.router.http.events import as_events
from replicator.engine.secrets import require_url, shown_url, without_secrets
from replicator.targets import target_of
from tests.fuzzing.mutations import RANDOM, damaged, examples, hostile, or_refused
from tests.schema.builders import decimal, holding, logical

TIMES = ["2030-05-31T13:45:30.5+02:00", "2030-05-31 13:45:30 02:00", "0001-01-01T00:00Z"]
SPELLINGS = [
    (holding(kind).record.fields["v"].type, text)
    for kind, text in [
        ("long", "+7.0e1"),
        ("float", ".5"),
        (decimal(9, 2), "1E2"),
        (logical("uuid", "string"), "{12345678123456781234567812345678}"),
        (logical("date", "int"), "Fri, 31 May 2030 00:00"),
        (logical("time-millis", "int"), "1:45:30 pm"),
        (logical("timestamp-micros"), "31/05/2030 13:45:30,5 +0200 (CEST)[Europe/Oslo]"),
    ]
]
SINKS = [
    "https://user:hunter2@127.0.0.1:7410/hook/hunter2?key=hunter2",
    "kafka://user:hunter2@127.0.0.1:9092,[::1]/shop?sasl.mechanism=plain&ssl.key.password=hunter2",
    "postgresql://user:hunter2@127.0.0.1:5432/shop?sslmode=require&sslpassword=hunter2",
]


@examples(10)
@given(RANDOM)
def test_a_time_is_refused_or_comes_back_from_its_text(random):
    now = 2 * 10**15
    for text in TIMES * 20:
        with or_refused(BadRequest):
            time = past_time(damaged(text, random), "at", now)
            assert past_time(time_text(time), "at", now) == time


@examples(10)
@given(RANDOM)
def test_an_expiry_is_refused_or_is_the_time_that_it_says(random):
    for valid in [*TIMES, "2030-05-31", 1906465530, 1906465530.5] * 10:
        value = hostile(valid, random)
        with or_refused(InvalidDocument):
            expiry = expiry_in({"at": value}, ("at",))
            assert expiry is None or 0 < expiry < 2**63
            with suppress(TypeError, ValueError, OverflowError):  # Python reads fewer forms.
                said = datetime.fromisoformat(value).astimezone(moment(0).tzinfo)
                assert len(value) == 10 or moment(expiry) == max(said, moment(1))


@examples(10)
@given(RANDOM)
def test_another_spelling_stays_text_or_becomes_a_value_of_its_type(random):
    for kind, valid in SPELLINGS * 10:
        assert takes(kind, respelled(kind, valid))
        value = respelled(kind, text := damaged(valid, random))
        assert value is text or takes(kind, value)


@examples(10)
@given(RANDOM)
def test_tags_and_names_are_refused_or_come_back_from_their_text(random):
    for _ in range(30):
        with or_refused(BadRequest):
            tags = parse_tags(damaged('W/"a", "b,c"', random), "If-Match")
            assert parse_tags(", ".join(tags), "If-Match") == tags
        name = damaged("a.`b.``c`.0,-`d,e`", random)
        assert ",".join(split_names(name)) == name
        with or_refused(InvalidQuery):
            assert split_name(join_name(steps := split_name(name))) == steps


@examples(10)
@given(RANDOM)
def test_a_damaged_token_is_refused_or_unchanged(random):
    value = ["database", random.randrange(2**64), random.randbytes(9)]
    for _ in range(50):
        with suppress(opaque.DamagedToken):
            assert opaque.unseal(damaged(opaque.seal(1, value), random), 1, list) == value


@examples(5)
@given(RANDOM)
def test_no_text_in_a_document_ends_its_event_or_adds_a_field(random):
    for _ in range(20):
        lines = [{"text": damaged("a\r\n\rid: 7\n\ndata: \x0b\x85b", random)} for _ in range(2)]
        first, second = map(compact_json, lines)
        events = as_events(json_lines(lines), "cursor").replace(b"\r", b"\n").split(b"\n")
        assert events == [b"data: " + first, b"", b"id: cursor", b"data: " + second, b"", b""]


@examples(10)
@given(RANDOM)
def test_a_server_s_url_is_refused_or_has_a_host_and_a_port(random):
    for text in ["http://127.0.0.1:7400/", "https://[::1]/a%20b"] * 20:
        with or_refused(SetupError):
            url = URL(base_url(damaged(text, random)), encoded=True)
            assert url.raw_host.isprintable()
            assert 0 <= url.port < 2**16


@pytest.mark.parametrize("text", ["http://a\0b:7400", "https://[::1東]"])
def test_a_server_s_url_with_no_possible_host_is_refused(text):
    with pytest.raises(SetupError, match="is not a URL"):
        base_url(text)


@examples(10)
@given(RANDOM)
def test_a_sink_is_refused_or_made_and_neither_shows_its_secret(random):
    """A target connects only once it is given changes."""
    for url in SINKS * 10:
        valid = "whsec_" + "A" * 32
        secret = random.choice([None, valid, damaged(valid, random)])
        sink = SinkRecord("id", "db", damaged(url, random), secret=secret)
        try:
            require_url(sink.to)
            target_of("sink", sink, True)
        except BadRequest as refusal:
            said = refusal.detail
        else:
            said = f"{shown_url(sink.to)} {without_secrets(sink.to, sink)}"
        # Damage may have moved the word to where it is no secret, such as a host's name.
        if sink.to.count("hunter2") == url.count("hunter2") == secret_places(sink.to):
            assert "hunter2" not in said, sink.to
        assert "A" * 16 not in said


def test_no_order_of_the_signs_around_a_host_breaks_a_parser_of_urls():
    signs = ["[", "]", ":", "@", "1", "[::1]"]
    for host in ("".join(parts) for count in range(4) for parts in product(signs, repeat=count)):
        url = f"http://{host}"
        assert not (_is_own_host(host, "") and "@" in host.strip(":@"))
        with suppress(click.BadParameter):
            assert "@" not in origins(None, None, [url])[0]
        with or_refused(SetupError):
            assert URL(base_url(url)).raw_host
        with or_refused(BadRequest):
            require_url(url)
            target_of("sink", SinkRecord("id", "db", url), True)


def secret_places(url):
    places = "://user:hunter2@", "/hook/hunter2", r"\?key=hunter2", r"\?.*&[\w.]*password=hunter2"
    return sum(bool(re.search(place, url)) for place in places)
