"""The coordinator's records, of both formats, as a slip in ZooKeeper or a disk may leave them."""

import pytest
from hypothesis import given

from databus.relay.checkpoints import Checkpoint
from espresso.cluster.metadata import records
from espresso.model.errors import SetupError
from espresso.model.json_text import compact_json, parse_json
from espresso.model.partitions import PartitionRecord
from tests.formats.helpers import read
from tests.fuzzing.mutations import RANDOM, damaged, examples, hostile, or_refused
from tests.storage.test_upgrade import FIXTURE

_KINDS = {
    records.IDENTITY_PATH: records.Identity,
    records.CONTROLLER_PATH: records.ControllerRecord,
    records.RETENTION_PATH: records.RetentionRecord,
    records.NODES: records.NodeRecord,
    records.FOLDERS: records.FolderRecord,
    records.DATABASES: records.DatabaseRecord,
    records.PARTITIONS: PartitionRecord,
    records.BACKUPS: records.PartitionBackups,
    records.ROUNDS: records.BackupRound,
    records.SCRUBS: records.Scrub,
    records.ASSIGNMENTS: records.Assignment,
    records.CHECKPOINTS: Checkpoint,
    records.WATERMARKS: records.Watermarks,
    records.LINKS: records.LinkRecord,
    records.SINKS: records.SinkRecord,
    records.TOKENS: records.TokenRecord,
    "names": str,
    "schemas": dict,
}
_STORED = [
    (znode["data"].encode(), _KINDS.get(path) or _KINDS[path.partition("/")[0]])
    for format in ("v1", "v2")
    for path, znode in read(FIXTURE.with_name(format), "znodes.json").items()
]
_EPHEMERAL = [records.LiveRecord(1, 2), records.MemberRecord("job", "member", "node", (0,))]


@examples(5)
@given(RANDOM)
def test_a_spoilt_record_is_refused_or_can_be_stored_again(random):
    for valid, kind in [*_STORED, *((records.pack(one), type(one)) for one in _EPHEMERAL)]:
        assert isinstance(records.unpack(valid, kind), kind)
        for data in damaged(valid, random), compact_json(hostile(parse_json(valid), random)):
            with or_refused(SetupError):
                record = records.unpack(data, kind)
                assert records.unpack(records.pack(record), kind) == record


@pytest.mark.parametrize(
    "record",
    [b"", b'{"id": "\xff"}', b'{"breaker": {"hunter2": 1}}', b"[" * 100_000],
    ids=["missing", "not UTF-8", "another shape", "deep"],
)
def test_a_damaged_record_is_named_and_not_quoted(record):
    with pytest.raises(SetupError, match=r"LinkRecord. is damaged.*espresso restore") as raised:
        records.unpack(b'{"format": 2, "record": %b}' % record, records.LinkRecord)
    assert "hunter2" not in raised.value.detail
