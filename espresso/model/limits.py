"""The limits that users are told of. Whatever stays within them fits through every path."""

from espresso.model.errors import TooLarge

KIB = 1024
MIB = 1024 * KIB

DOCUMENT_BYTES = 2 * MIB
STORED_BYTES_PER_JSON_BYTE = 3
"""A double takes 9 bytes in a union and as few as 4 in JSON. Only padded decimals can take more."""
STORED_DOCUMENT_BYTES = STORED_BYTES_PER_JSON_BYTE * DOCUMENT_BYTES
DOCUMENT_DEPTH = 32
NUMBER_EXPONENT = 9999
KEY_BYTES = 1 * KIB
TRANSACTION_OPERATIONS = 500
TRANSACTION_BYTES = 8 * MIB
UNIQUE_VALUES = 1000
TRANSACTION_CLAIMS = 10_000
BULK_OPERATIONS = 10_000
BULK_BYTES = 32 * MIB
SCHEMA_BYTES = 256 * KIB
UNION_BRANCHES = 256
PARTITIONS = 1024
SINKS = 256
"""Each has connections and batches of its own, and stores a checkpoint every second."""
PAGE_DOCUMENTS = 10_000
PAGE_BYTES = 4 * MIB
ORDER_FIELDS = 8
PROJECTED_FIELDS = 256
FILTER_BYTES = 1 * MIB
FILTER_VALUES = 20_000
FILTER_CONDITIONS = 256
FILTER_DEPTH = 64
AGGREGATE_FIELDS = 32
AGGREGATE_NAME_CHARACTERS = 1024
IDEMPOTENCY_KEY_BYTES = 255
TAGS_CHARACTERS = 1024
UPDATE_FIELDS = 100_000
"""Each step of a dotted name counts as one."""
PADDED_ELEMENTS = 10_000
"""The nulls that one update may add to arrays, to reach positions past their ends."""

PAGE_SECONDS = 2.0
SORT_SECONDS = 20.0
IDEMPOTENCY_SECONDS = 600
TICKET_SECONDS = 7 * 24 * 3600
TOMBSTONE_SECONDS = 7 * 24 * 3600
MASTER_WAIT_SECONDS = 10.0
"""How long a request waits for its partition to have a master."""
AGGREGATE_SECONDS = 20.0
STREAM_TIMEOUTS = 5
"""A consumer may be busy with a batch, so it is waited for this many times --client-timeout."""


def describe_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size:,} bytes"


def too_many_documents() -> TooLarge:
    return TooLarge(
        f"These documents come to more than {describe_size(BULK_BYTES)}. Ask for fewer at a time."
    )
