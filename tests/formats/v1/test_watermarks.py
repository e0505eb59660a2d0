"""The one record of format 1 that a folder may lack, and that the fixture does."""

import json
from pathlib import Path

from tests.formats.helpers import east_in, sql, unpack

WATERMARKS = '{"format":1,"record":{"committed":{"0":[%d,38654705671]}}}'


def test_a_watermark_is_read(tmp_path):
    file = unpack(Path(__file__).parent, tmp_path) / "east" / "coordinator.sqlite"
    ((path, data), *_) = sql(
        file, "SELECT path, data FROM records WHERE path GLOB 'partitions/*-0'"
    )
    record = (WATERMARKS % json.loads(data)["record"]["history"]).encode()
    path = path.replace("partitions", "watermarks").removesuffix("-0")
    sql(file, "INSERT INTO records (path, version, data) VALUES (?, 0, ?)", path, record)
    with east_in(tmp_path) as server:
        assert "and (9,7) was committed" in server.log
