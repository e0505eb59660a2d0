import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from espresso.model.conditions import Conditions, parse_tags
from espresso.model.errors import BadRequest, PreconditionFailed
from espresso.model.versions import etag_of, next_version, time_of

OPAQUE = st.text(st.characters(min_codepoint=0x21, max_codepoint=0x7E, exclude_characters='"'))
TAGS = st.builds('{}"{}"'.format, st.sampled_from(["", "W/"]), OPAQUE)
VERSIONS = st.builds(next_version, st.just(b""), st.integers(0, 2**62), st.integers(0, 2**62))


def lets_write(conditions, version):
    try:
        conditions.require_for_write(version)
    except PreconditionFailed:
        return False
    return True


@given(st.lists(TAGS, min_size=1), st.sampled_from([",", ", ", " ,\t", ",,"]))
def test_a_list_of_tags_is_parsed_whole(tags, separator):
    assert parse_tags(separator.join(tags), "If-Match") == tuple(tags)


@given(TAGS, OPAQUE.filter(lambda text: text.strip(",")))
def test_anything_beside_the_tags_is_refused(tag, extra):
    for text in (tag + extra, f"{tag}, {extra}", tag[:-1]):
        with pytest.raises(BadRequest):
            parse_tags(text, "If-Match")


def test_a_tag_that_is_not_utf_8_can_be_sent_to_another_node():
    tags = parse_tags(b'"\xff"'.decode(errors="surrogateescape"), "If-Match")
    assert msgpack.decode(msgpack.encode(Conditions(tags)), type=Conditions).if_match == tags


@given(VERSIONS, st.none() | VERSIONS, st.booleans())
def test_if_match_and_if_none_match_are_opposites(known, other, is_current):
    current = known if is_current else other
    for tags, matches in (((etag_of(known),), current == known), (("*",), current is not None)):
        assert lets_write(Conditions(if_match=tags), current) == matches
        assert lets_write(Conditions(if_none_match=tags), current) != matches


@given(VERSIONS, st.integers(-2, 2))
def test_dates_compare_by_whole_seconds(version, offset):
    date = time_of(version) // 10**6 + offset
    assert lets_write(Conditions(if_unmodified_since=date), version) == (offset >= 0)
    assert Conditions(if_modified_since=date).is_not_modified(version) == (offset >= 0)


@given(st.lists(st.integers(1, 3), min_size=1))
def test_each_write_has_a_new_etag_and_a_version_has_one_pair_per_origin(origins):
    version, etags = b"", set()
    for time, origin in enumerate(origins, start=1):
        version = next_version(version, time, origin)
        etags.add(etag_of(version))
        assert time_of(version) == time
    assert (len(etags), len(version)) == (len(origins), 16 * len(set(origins)))
