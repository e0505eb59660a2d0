"""Keys from paths, from JSON and from another datacenter's bytes."""

from contextlib import suppress

from hypothesis import given

from espresso.model.errors import InvalidKey
from espresso.model.keys import encode_key
from tests.fuzzing.mutations import RANDOM, damaged, examples, hostile, or_refused
from tests.model.test_keys import shapes_with_keys


@examples(20)
@given(shapes_with_keys(), RANDOM)
def test_a_path_is_refused_or_is_the_one_spelling_of_its_key(generated, random):
    shape, keys = generated
    for key in keys * 5:
        parts = damaged("/".join(map(str, key)), random).split("/")
        with or_refused(InvalidKey):
            found = shape.from_path(parts)
            for part, text, kind in zip(found, parts, shape.types, strict=False):
                assert str(part) == (text.lower() if kind == "uuid" else text)


@examples(20)
@given(shapes_with_keys(), RANDOM)
def test_a_key_in_json_is_refused_or_comes_back_from_its_bytes(generated, random):
    shape, keys = generated
    for key in keys * 5:
        if isinstance(parts := hostile(key, random), list):
            with or_refused(InvalidKey):
                found = shape.from_json(parts)
                assert shape.decode(encode_key(found)) == found


@examples(20)
@given(shapes_with_keys(), RANDOM)
def test_damaged_bytes_that_pass_for_a_key_sort_as_that_key(generated, random):
    shape, keys = generated
    for key in keys * 5:
        data = damaged(encode_key(key), random)
        with suppress(ValueError, InvalidKey):
            found = shape.from_json(shape.decode(data))
            if encode_key(found) == data:
                assert (data < encode_key(key)) == (found < key)
