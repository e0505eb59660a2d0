"""Reading, writing and querying documents. Each part of a key is one segment of the path."""

from espresso.model import limits
from espresso.router.openapi.operations import (
    AFTER,
    DATABASE,
    LIMIT,
    Paths,
    answer,
    body,
    header,
    in_header,
    in_path,
    in_query,
    operation,
)
from espresso.router.openapi.shapes import (
    COUNT,
    DOCUMENT,
    ETAG,
    FLAG,
    KEY,
    NAME,
    NEXT,
    PARTITION,
    POSITIVE,
    SCN,
    TEXT,
    Json,
    array,
    between,
    choice,
    noted,
    nullable,
    record,
    ref,
    strict,
)

_TAGS = {"type": "string", "pattern": r'^(\*|(W/)?"[!#-~]*"( *, *(W/)?"[!#-~]*")*)$'}
_FOUND = {"key": KEY, "etag": ETAG, "document": DOCUMENT}
_OWN_VERSION = {"schema_version": noted(POSITIVE, "Only if it is not the one asked for.")}
_APPLIED = record({"status": between(200, 299), "key": KEY}, {"etag": ETAG, "scn": SCN})
_INDEX = {"index": noted(nullable(TEXT), "With `explain`: the index used.")}

SCHEMAS = {
    "Written": record({"key": KEY, "etag": ETAG, "scn": SCN}),
    "Page": record({"documents": array(record(_FOUND, _OWN_VERSION)), "next": NEXT}, _INDEX),
    "Count": record({"count": COUNT, "next": NEXT}, _INDEX),
    "Operation": strict(
        {"op": choice("put", "patch", "increment", "delete", "check"), "table": NAME, "key": KEY},
        {
            "document": noted(nullable(DOCUMENT), "For `put`, `patch` and `increment` only."),
            "if_match": nullable(_TAGS),
            "if_none_match": nullable(_TAGS),
        },
    ),
}

_VERSION = in_header("Espresso-Schema-Version", POSITIVE, "By default the latest.")
_IDEMPOTENCY = in_header(
    "Idempotency-Key",
    {"type": "string", "minLength": 1, "maxLength": limits.IDEMPOTENCY_KEY_BYTES},
    f"A retry within {limits.IDEMPOTENCY_SECONDS // 60} minutes gets the first answer.",
)
_CONDITIONS = [
    in_header("If-Match", _TAGS, "Only if the document has one of these ETags."),
    in_header("If-None-Match", _TAGS, "Only if it has none of them. `*` means absent."),
    in_header("If-Unmodified-Since", TEXT, "An HTTP date."),
]
_IF_MODIFIED = in_header("If-Modified-Since", TEXT, "An HTTP date.")
_CONSISTENCY = in_query(
    "consistency", choice("strong", "eventual"), "`eventual` lets any replica answer."
)
_LISTING = [
    LIMIT,
    AFTER,
    in_query("reverse", FLAG, "Last first."),
    in_query("where", array(TEXT), "`FIELD=VALUE`, or with `<`, `<=`, `>` or `>=`. All must hold."),
    in_query("search", TEXT, 'Words in the searched fields. `"a b"` is a phrase, `ab*` a prefix.'),
    in_query("order", TEXT, "An indexed field to sort by."),
    in_query("count", FLAG, "Count instead. While `next` is not null, there are more."),
    in_query("explain", FLAG, "Name the index used."),
]

_PLACE = {
    "Espresso-Partition": header("The key's partition.", PARTITION),
    "Espresso-SCN": header("A write's own SCN, or where the partition stood.", SCN),
}
_IN_VERSION = {"Espresso-Schema-Version": header("The version of the schema used.", POSITIVE)}
_STORED = {
    **_PLACE,
    **_IN_VERSION,
    "ETag": header("Never comes back, even after a delete.", ETAG),
    "Last-Modified": header("An HTTP date.", TEXT),
}
_LISTS = [ref("Page"), ref("Count")]


def _document(example: Json) -> Json:
    taken = body(DOCUMENT, example)
    taken["content"]["avro/binary"] = {"schema": {"type": "string", "format": "binary"}}
    return taken


def _write(
    id: str, summary: str, answers: dict[int, Json], path: list[Json], takes: Json | None
) -> Json:
    return operation(
        id,
        summary,
        "write",
        answers,
        parameters=[*path, *_CONDITIONS, _VERSION, _IDEMPOTENCY],
        takes=takes,
        problems=[405, 409, 412, 413, 415, 422, 504],
    )


_UPDATED = answer("The document was there, and has been written.", ref("Written"), _STORED)
_CREATED = answer("The document is new.", ref("Written"), _STORED)
_NAMED = answer(
    "The document is new, and the last part of its key is a new UUIDv7.",
    ref("Written"),
    {**_STORED, "Location": header("Its path.", TEXT)},
)


def _under_key(suffix: str, table: str, example: Json, **parts: str) -> dict[str, Json]:
    part = noted({"type": "string", "minLength": 1}, "Any text but `.` and `..`.")
    path = [DATABASE, in_path("table", table), *(in_path(*named, part) for named in parts.items())]
    takes = _document(example)
    sometimes = {name: {**one, "required": False} for name, one in _STORED.items()}
    headers = sometimes | _PLACE | _IN_VERSION

    def read(verb: str, summary: str, shape: Json | None) -> Json:
        return operation(
            verb + suffix,
            summary,
            "read",
            {
                200: answer("For a whole key the document, or else a list.", shape, headers),
                304: answer("The document has not changed.", None, _STORED),
            },
            parameters=[*path, _CONSISTENCY, *_LISTING, *_CONDITIONS, _IF_MODIFIED, _VERSION],
            problems=[409, 412, 413, 422],
            details=(
                "A key of more parts takes more segments, in the same way. Conditions are for a "
                "whole key, and all of the query but `consistency` is for a list."
            ),
        )

    return {
        "get": read(
            "read", "Read a document, or list a collection", {"anyOf": [DOCUMENT, *_LISTS]}
        ),
        "head": read("peek", "Read a document's headers", None),
        "put": _write(
            f"put{suffix}",
            "Create or replace a document",
            {200: _UPDATED, 201: _CREATED},
            path,
            takes,
        ),
        "patch": _write(f"patch{suffix}", "Update some fields", {200: _UPDATED}, path, takes),
        "post": _write(
            f"post{suffix}",
            "Update some fields or, without the key's last part, create a document",
            {200: _UPDATED, 201: _NAMED},
            path,
            takes,
        ),
        "delete": _write(
            f"delete{suffix}",
            "Delete a document",
            {204: answer("Deleted.", None, _PLACE)},
            path,
            None,
        ),
    }


def _operations(least: int, most: int) -> Json:
    put = {"op": "put", "table": "messages", "key": ["bob", 2], "document": {"subject": "Hi"}}
    shape = strict({"operations": array(ref("Operation"), minItems=least, maxItems=most)})
    return body(shape, {"operations": [put]})


_TABLE = [DATABASE, in_path("table", "mailboxes")]
_COMMITTED = record({"scn": SCN, "results": array(_APPLIED)})
_EACH = record({"errors": COUNT, "results": array({"anyOf": [_APPLIED, ref("Problem")]})})
_ONE_GOT = record({"status": {"const": 200}, **_FOUND}, _OWN_VERSION)
_GOT = record({"results": array({"anyOf": [_ONE_GOT, ref("Problem")]})})
_KEYS = array(strict({"table": NAME, "key": KEY}), maxItems=limits.BULK_OPERATIONS)

PATHS: Paths = {
    "/{database}/{table}": {
        "get": operation(
            "listTable",
            "List, query or count a table's documents",
            "read",
            {200: answer("A page, or a count.", {"anyOf": _LISTS}, _IN_VERSION)},
            parameters=[*_TABLE, _CONSISTENCY, *_LISTING, _VERSION],
            problems=[409, 413, 422],
        ),
        "post": _write(
            "createDocument",
            "Create a document under a new key, in a table whose key has one part",
            {201: _NAMED},
            _TABLE,
            _document({"owner": "Bob"}),
        ),
    },
    "/{database}/{table}/{key}": _under_key("ByKey", "mailboxes", {"owner": "Bob"}, key="bob"),
    "/{database}/{table}/{key}/{subkey}": _under_key(
        "BySubkey", "messages", {"subject": "Hi"}, key="bob", subkey="1"
    ),
    "/{database}/_transaction": {
        "post": operation(
            "transact",
            "Apply all operations or none, on keys that share their first part",
            "write",
            {200: answer("All were applied.", _COMMITTED, _PLACE)},
            parameters=[DATABASE, _VERSION, _IDEMPOTENCY],
            takes=_operations(1, limits.TRANSACTION_OPERATIONS),
            problems=[409, 412, 422, 504],
        )
    },
    "/{database}/_bulk": {
        "post": operation(
            "writeInBulk",
            "Apply each operation by itself, in order for each key",
            "write",
            {200: answer("One result for each operation, in their order.", _EACH)},
            parameters=[DATABASE, _VERSION, _IDEMPOTENCY],
            takes=_operations(0, limits.BULK_OPERATIONS),
            problems=[422],
        )
    },
    "/{database}/_get": {
        "post": operation(
            "readSeveral",
            "Read several documents",
            "read",
            {200: answer("One result for each key, in their order.", _GOT)},
            parameters=[DATABASE, _CONSISTENCY, _VERSION],
            takes=body(
                strict({"keys": _KEYS}), {"keys": [{"table": "messages", "key": ["bob", 1]}]}
            ),
            problems=[409, 422],
        )
    },
}
