"""A group belongs to the name of the token that made it."""

from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from databus import Consumer
from espresso import Client, Forbidden
from tests.databus.groups.helpers import catch_up, group_state, join, read_until, store, write
from tests.formats import helpers as formats
from tests.router.access.helpers import SECRET, espresso, mint
from tests.support.servers import Http, Server

ROLES = {"owner": "read", "reader": "read", "writer": "write", "admin": "admin"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    data = tmp_path_factory.mktemp("owners") / "data"
    with Server(data, f"--token={SECRET}", "--client-timeout=2s") as server:
        yield server


def connect(server, token):
    return Http(server.url, token, keep_alive=False)


@pytest.fixture
async def world(locked):
    """A database with three messages, and a connection for each kind of caller."""
    async with AsyncExitStack() as stack:
        secret = await stack.enter_async_context(connect(locked, SECRET))
        db = await secret.create_database(partitions=1)
        world = SimpleNamespace(db=db, secret=secret, tokens={})
        for name, role in ROLES.items():
            token = world.tokens[name] = await mint(secret, role, db, f"{db}-{name}")
            setattr(world, name, await stack.enter_async_context(connect(locked, token)))
        async with Client(locked.url, token=SECRET) as client:
            await write(client, db, range(3))
        yield world


async def now(http, db):
    return (await http.lines(db, since="now"))[-1]["cursor"]


def give(http, db, owner):
    return http.patch(f"/{db}/_groups/g", {"owner": owner})


async def test_others_neither_join_nor_move_a_group(world, locked):
    db, owner = world.db, world.owner
    async with join(owner, db) as lines:
        members_cursor = await catch_up(lines)
        for other in (world.reader, world.writer, world.admin, world.secret):
            for answer in (
                await store(other, db, members_cursor),
                await store(other, db, await now(other, db)),
                await other.get(f"/{db}/_changes?group=g&follow=false"),
                await other.post(f"/{db}/_changes", {"group": "g", "follow": False}),
            ):
                assert answer.status == 403, answer
                assert f"belongs to the token '{db}-owner'" in answer.json["detail"]
    assert (await store(world.reader, db, await now(owner, db))).status == 403
    async with Client(locked.url, token=world.tokens["reader"]) as client:
        with pytest.raises(Forbidden, match=f"set-owner {db} g {db}-reader"):
            await Consumer(client, db, group="g", follow=False).run(print)
    assert len(await owner.changes(db, group="g")) == 3


async def test_a_stored_cursor_makes_an_owner_who_may_delete_as_admins_may(world):
    db, path = world.db, f"/{world.db}/_groups/g"
    cursor = await now(world.owner, db)
    for maker, name, stranger, deleter in (
        (world.owner, f"{db}-owner", world.writer, world.admin),
        (world.writer, f"{db}-writer", world.reader, world.writer),
        (world.secret, "_secret", world.writer, world.secret),
    ):
        assert (await store(maker, db, cursor)).status == 200
        assert (await group_state(stranger, db))["owner"] == name
        assert (await stranger.delete(path)).status == 403
        assert (await deleter.delete(path)).status == 204


async def test_a_token_that_is_made_again_keeps_its_groups(world, locked):
    db = world.db
    await world.owner.changes(db, group="g")
    await world.secret.delete(f"/_tokens/{db}-owner")
    async with connect(locked, await mint(world.secret, "read", db, f"{db}-owner")) as renewed:
        assert len(await renewed.changes(db, group="g")) == 3


async def test_an_admin_changes_the_owner_and_the_former_one_is_put_out(world):
    db = world.db
    await mint(world.secret, "read", "elsewhere", f"{db}-foreign")
    assert (await give(world.admin, db, f"{db}-reader")).status == 404
    async with join(world.owner, db) as lines:
        cursor = await catch_up(lines)
        assert (await give(world.owner, db, f"{db}-reader")).status == 403
        for unfit in ("misspelt", f"{db}-foreign", ""):
            assert (await give(world.admin, db, unfit)).status == 400
        assert (await give(world.admin, db, f"{db}-reader")).json["owner"] == f"{db}-reader"
        assert (await store(world.owner, db, cursor)).status == 403
        last = await read_until(lines, lambda line: line["type"] == "error")
        assert last["code"] == "forbidden"
    assert len(await world.reader.changes(db, group="g")) == 3
    assert (await give(world.secret, db, None)).json["owner"] is None
    assert len(await world.owner.changes(db, group="g")) == 3


async def problems(url, db, token=None):
    from espresso.cli.group import group_problems

    async with Client(url, token=token) as client:
        return [line.plain for name in (db, "gone") for line in await group_problems(client, name)]


async def test_with_no_secret_nobody_owns_a_group_and_nothing_is_amiss(server, http, db):
    await http.changes(db, group="g")
    assert (await group_state(http, db))["owner"] is None
    assert await problems(server.url, db) == []
    assert (await give(http, db, "_secret")).status == 200
    assert await http.changes(db, group="g") == []


async def test_a_group_of_format_1_works_and_is_named_until_it_is_given_an_owner(tmp_path):
    fixture = Path(formats.__file__).with_name("v1")
    with formats.east_in(formats.unpack(fixture, tmp_path)) as east:
        to_east = {"ESPRESSO_URL": east.url, "ESPRESSO_TOKEN": formats.SECRET}
        async with Http(east.url, formats.SECRET) as admin:
            token = await mint(admin, "read", "mail", "indexer")
            async with Http(east.url, token) as indexer:
                assert await indexer.changes("mail", group="search")
                (line,) = await problems(east.url, "mail", formats.SECRET)
                assert "mail with no owner: search." in line

                given = await espresso("group", "set-owner", "mail", "search", "indexer", **to_east)
                assert given.stdout == "The group search now belongs to indexer.\n"
                listed = await espresso("group", "list", "mail", **to_east)
                assert listed.stdout.splitlines()[1].split()[:2] == ["search", "indexer"]
                assert await problems(east.url, "mail", formats.SECRET) == []
                assert await indexer.changes("mail", group="search")
            assert (await admin.get("/mail/_changes?group=search&follow=false")).status == 403
