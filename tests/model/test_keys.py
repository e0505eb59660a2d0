from hypothesis import given
from hypothesis import strategies as st

from espresso.model.keys import KeyShape, encode_key, partition_of, prefix_end

# A small alphabet makes parts that share a start, and that hold the encoding's own bytes.
TEXT = (st.text("\0\1a\xff\U0010ffff", min_size=1, max_size=3) | st.text(min_size=1)).filter(
    lambda text: text not in (".", "..")
)
PARTS = {
    "string": TEXT,
    "uuid": st.uuids().map(str),
    "int": st.integers(-(2**31), 2**31 - 1),
    "long": st.sampled_from([-(2**63), -1, 0, 1, 2**63 - 1]) | st.integers(-(2**63), 2**63 - 1),
}


@st.composite
def shapes_with_keys(draw):
    types = draw(st.lists(st.sampled_from(sorted(PARTS)), min_size=1, max_size=4))
    choices = [st.sampled_from(draw(st.lists(PARTS[t], min_size=1, max_size=3))) for t in types]
    shape = KeyShape(tuple("abcd"[: len(types)]), tuple(types))
    return shape, draw(st.lists(st.tuples(*choices), min_size=2, max_size=8))


@given(shapes_with_keys())
def test_a_key_comes_back_from_its_bytes_its_path_and_its_json(generated):
    shape, keys = generated
    for key in keys:
        assert shape.decode(encode_key(key)) == key
        assert shape.from_path([str(part) for part in key]) == key
        assert shape.from_json(list(key)) == key


@given(shapes_with_keys())
def test_bytes_sort_as_keys_do(generated):
    _, keys = generated
    assert sorted(keys, key=encode_key) == sorted(keys)


@given(shapes_with_keys())
def test_a_prefix_spans_exactly_its_collection(generated):
    _, keys = generated
    for length in range(len(keys[0])):
        prefix = keys[0][:length]
        low = encode_key(prefix)
        for key in keys:
            assert (low <= encode_key(key) < prefix_end(low)) == (key[:length] == prefix)


def test_the_greatest_key_lies_within_the_table():
    assert encode_key((2**63 - 1,) * KeyShape.MOST_PARTS) < prefix_end(b"")


def test_stored_bytes_and_partitions_never_change():
    assert encode_key(("a\0", -1)) == b"a\x00\xff\x00\x01" + b"\x7f" + b"\xff" * 7
    # CRC-32's published check value.
    assert partition_of("123456789", 1000) == partition_of(123456789, 1000) == 0xCBF43926 % 1000
