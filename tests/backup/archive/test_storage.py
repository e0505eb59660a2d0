"""What the location holds as time goes by."""

from espresso.model.compression import zstd
from tests.backup.archive.helpers import archive_of
from tests.backup.helpers import (
    SMALL,
    avro_rows,
    files_in,
    noise,
    pieces,
    restore,
    table_of,
    until,
)
from tests.cluster.helpers import write
from tests.router.api.helpers import KIB, load, put
from tests.support.servers import Http, Server


async def test_cost_follows_the_change(tmp_path):
    with Server(tmp_path / "data", "--backup-interval=200ms", *SMALL) as node:
        async with Http(node.url) as http:
            db, location = await http.create_database(partitions=1), node.data / "backups"

            async def change(id):
                scn = (await http.put(f"/{db}/messages/eve/{id}", {})).json["scn"]

                async def snapshot():
                    listed = (await http.get(f"/{db}/_snapshots")).json["snapshots"]
                    return [s for s in listed if s["files"] and s["files"][0]["scn"] >= scn]

                return (await until(snapshot))[0]

            await load(http, db, [put("bob", id, noise(4 * KIB)) for id in range(50)])
            asked = (await http.post(f"/{db}/_snapshots")).json["id"]
            images = pieces(location, db, 0, ".json")
            made = [(await change(id))["id"] for id in range(5)]

            assert pieces(location, db, 0, ".json") == images
            assert len(avro_rows(location / db / made[-1] / "messages" / "0.avro")) == 55
            await until(lambda: {f.name for f in (location / db).iterdir()} == {asked, *made[-3:]})


async def test_log_age_erases_a_deleted_document_from_the_location(tmp_path):
    with Server(tmp_path / "data") as node:
        async with Http(node.url) as http:
            db, location = await http.create_database(partitions=1), node.data / "backups"
            await write(http, db, [1], subject="secret")
            await write(http, db, [2], subject="harmless")
            assert (await http.post(f"/{db}/_snapshots")).status == 201
            # Only now, or a snapshot that took longer than this would be erased as it ended.
            node.flags.append("--log-age=2s")
            await node.restart()
            assert (await http.delete(f"/{db}/messages/bob/1")).status == 204

            def is_erased():
                try:
                    archive = archive_of(location, db)
                    images = [f.read_bytes() for f in pieces(location, db, 0, ".sqlite.zst")]
                except FileNotFoundError:
                    return False
                return (
                    not any(run.size for _, run in archive.runs(0))
                    and not any(b"secret" in zstd.decompress(image) for image in images)
                    and len(pieces(location, db, 0, ".bootstrap")) <= len(images) == 1
                    and not files_in(location / db)
                )

            await until(is_erased)
            await restore(http, db, "copy")
            assert await table_of(http, "copy") == await table_of(http, db)
