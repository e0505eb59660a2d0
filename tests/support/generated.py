"""Generated Avro schemas, with documents in exactly the form that reads return them in.

Every value is drawn twice over: as JSON, and as the plain Avro value that it stands for. Neither
is computed by the code under test, so both can serve as expectations.
"""

import base64
import itertools
import struct
import uuid
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from hypothesis import strategies as st


class Sample(NamedTuple):
    json: Any
    avro: Any


@dataclass
class Generated:
    definition: Any
    samples: st.SearchStrategy[Sample]
    stored_as: str
    """No two branches of a union may share this."""
    json_kind: str


def schemas_with_documents():
    """A record schema whose key is the long "id", and documents with different ids."""
    return schemas_with_samples().map(lambda pair: (pair[0], [sample.json for sample in pair[1]]))


@st.composite
def schemas_with_samples(draw, overlapping=True):
    """With `overlapping`, a union may have several branches that take the same JSON value."""
    record = _Types(draw, overlapping).record(depth=3, fewest=1)
    definition = record.definition
    definition["fields"].insert(0, {"name": "id", "type": "long"})
    samples = []
    for key in draw(st.lists(_integers(64), min_size=1, max_size=4, unique=True)):
        json, avro = draw(record.samples)
        samples.append(Sample({"id": key, **json}, {"id": key, **avro}))
    return definition, samples


def without_logical_types(definition):
    if isinstance(definition, list):
        return [without_logical_types(item) for item in definition]
    if isinstance(definition, dict):
        return {k: without_logical_types(v) for k, v in definition.items() if k != "logicalType"}
    return definition


class _Types:
    def __init__(self, draw, overlapping):
        self._draw = draw
        self._overlapping = overlapping
        self._names = (f"T{number}" for number in itertools.count())

    def any(self, depth):
        kinds = [self._scalar, self._scalar]
        if depth:
            kinds += [self._union, self._array, self._map, self.record, self._tree]
        return self._draw(st.sampled_from(kinds))(depth - 1)

    def record(self, depth, fewest=0):
        # Names repeat from record to record, so that the branches of a union overlap.
        names = self._draw(st.lists(st.sampled_from("abcde"), min_size=fewest, unique=True))
        members = {name: self.any(depth) for name in names}
        name = next(self._names)
        fields = [self._field(*member) for member in members.items()]
        samples = st.fixed_dictionaries({name: kind.samples for name, kind in members.items()})
        definition = {"type": "record", "name": name, "fields": fields}
        return Generated(definition, samples.map(_object), name, "object")

    def _field(self, name, kind):
        field = {"name": name, "type": kind.definition}
        # Which branch a union's default belongs to, and so whether it is valid, is tested apart.
        if (
            kind.stored_as != "union"
            and "'decimal'" not in str(field)
            and self._draw(st.booleans())
        ):
            field["default"] = _as_default(self._draw(kind.samples).avro)
        return field

    def _scalar(self, _):
        return self._draw(st.sampled_from(_SCALARS))(next(self._names))

    def _array(self, depth):
        items = self.any(depth)
        samples = st.lists(items.samples, max_size=3).map(_list)
        return Generated({"type": "array", "items": items.definition}, samples, "array", "array")

    def _map(self, depth):
        values = self.any(depth)
        keys = st.sampled_from("abc") | st.text(max_size=5)
        samples = st.dictionaries(keys, values.samples, max_size=3).map(_object)
        return Generated({"type": "map", "values": values.definition}, samples, "map", "object")

    def _union(self, depth):
        branches = {}
        for _ in range(self._draw(st.integers(1, 5))):
            kind = self._draw(st.sampled_from([self._scalar, self.record, self._map, self._array]))
            branch = kind(depth)
            taken = {other.json_kind for other in branches.values()}
            if self._overlapping or branch.json_kind not in taken:
                branches.setdefault(branch.stored_as, branch)
        samples = st.one_of([branch.samples for branch in branches.values()])
        return Generated([branch.definition for branch in branches.values()], samples, "union", "")

    def _tree(self, _):
        name, leaf = next(self._names), self._scalar(0)
        fields = [
            {"name": "leaf", "type": leaf.definition},
            {"name": "next", "type": ["null", name], "default": None},
        ]
        samples = st.lists(leaf.samples, min_size=1, max_size=4).map(_chain)
        definition = {"type": "record", "name": name, "fields": fields}
        return Generated(definition, samples, name, "object")


def _list(samples):
    return Sample([sample.json for sample in samples], [sample.avro for sample in samples])


def _object(samples):
    return Sample(*(dict(zip(samples, form, strict=True)) for form in _list(samples.values())))


def _chain(leaves):
    return (
        _object({"leaf": leaves[0], "next": _chain(leaves[1:])}) if leaves else Sample(None, None)
    )


def _as_default(avro):
    if isinstance(avro, dict):
        return {key: _as_default(value) for key, value in avro.items()}
    if isinstance(avro, list):
        return [_as_default(value) for value in avro]
    return avro.decode("latin-1") if isinstance(avro, bytes) else avro


def _integers(bits):
    least, most = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return st.integers(least, most) | st.sampled_from([least, most])


def _plain(kind, values, json_kind):
    samples = values.map(lambda value: Sample(value, value))
    return lambda _: Generated(kind, samples, kind, json_kind)


def _text(definition, values, show):
    """A type whose JSON form is a string."""
    samples = values.map(lambda value: Sample(show(value), value))

    def generate(name):
        if definition["type"] in ("fixed", "enum"):
            return Generated({**definition, "name": name}, samples, name, "string")
        return Generated(dict(definition), samples, definition["type"], "string")

    return generate


def _logical(name, kind, values, show, **attributes):
    return _text({"type": kind, "logicalType": name, **attributes}, values, show)


def _float(value):
    packed = struct.pack("<f", value)
    texts = (float(f"{value:.{digits}e}") for digits in range(9))
    fitting = (text for text in texts if abs(text) <= 3.4028235e38)
    return Sample(next(text for text in fitting if struct.pack("<f", text) == packed), value)


def _bytes(size):
    return st.binary(min_size=size, max_size=size)


def _base64(raw):
    return base64.b64encode(raw).decode()


def _decimal(kind, precision, scale, **attributes):
    def pack(number):
        fewest = next(n for n in itertools.count(1) if -(256**n) <= 2 * number < 256**n)
        return number.to_bytes(attributes.get("size", fewest), signed=True)

    def show(raw):
        return f"{Decimal(f'{int.from_bytes(raw, signed=True)}e-{scale}'):f}"

    values = st.integers(1 - 10**precision, 10**precision - 1).map(pack)
    return _logical("decimal", kind, values, show, precision=precision, scale=scale, **attributes)


def _moment(ticks, digits):
    seconds, fraction = divmod(ticks, 10**digits)
    text = (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat()
    return text + (f".{fraction:0{digits}}" if fraction else "")


def _time(name, kind, digits):
    values = st.integers(0, 86_400 * 10**digits - 1)
    return _logical(name, kind, values, lambda ticks: _moment(ticks, digits).partition("T")[2])


def _timestamp(name, digits, zone):
    least, most = -62_135_596_800 * 10**digits, 253_402_300_800 * 10**digits - 1
    least, most = max(least, -(2**63)), min(most, 2**63 - 1)
    values = st.integers(least, most) | st.sampled_from([least, most])
    return _logical(name, "long", values, lambda ticks: _moment(ticks, digits) + zone)


def _duration(raw):
    months, days, milliseconds = struct.unpack("<3I", raw)
    seconds = f"{Decimal(milliseconds).scaleb(-3):f}".removesuffix(".000")
    parts = ((months, f"{months}M"), (days, f"{days}D"), (milliseconds, f"T{seconds}S"))
    return "P" + ("".join(text for count, text in parts if count) or "T0S")


def _day(days):
    return (date(1970, 1, 1) + timedelta(days)).isoformat()


_FINITE = {"allow_nan": False, "allow_infinity": False}
_SYMBOLS = ["ABCD", "null", "X_1"]  # two of them are base64 as well
_SCALARS = [
    _plain("null", st.none(), "null"),
    _plain("boolean", st.booleans(), "boolean"),
    _plain("int", _integers(32), "number"),
    _plain("long", _integers(64), "number"),
    _plain("double", st.floats(**_FINITE), "number"),
    _plain("string", st.text() | st.sampled_from([*_SYMBOLS, "1.5", "x" * 64]), "string"),
    lambda _: Generated("float", st.floats(width=32, **_FINITE).map(_float), "float", "number"),
    _text({"type": "bytes"}, st.binary(), _base64),
    _text({"type": "fixed", "size": 3}, _bytes(3), _base64),
    _text({"type": "enum", "symbols": _SYMBOLS}, st.sampled_from(_SYMBOLS), str),
    _logical("of-our-own", "string", st.text(), str),
    _decimal("bytes", 10, 2),
    _decimal("bytes", 60, 0),
    _decimal("fixed", 9, 9, size=5),
    _logical("uuid", "string", st.uuids().map(str), str),
    _logical("uuid", "fixed", _bytes(16), lambda raw: str(uuid.UUID(bytes=raw)), size=16),
    _logical("duration", "fixed", _bytes(12), _duration, size=12),
    _logical("date", "int", st.integers(-719_162, 2_932_896), _day),
    _time("time-millis", "int", 3),
    _time("time-micros", "long", 6),
    *(
        _timestamp(f"{local}timestamp-{unit}", digits, zone)
        for local, zone in (("", "Z"), ("local-", ""))
        for unit, digits in (("millis", 3), ("micros", 6), ("nanos", 9))
    ),
]
