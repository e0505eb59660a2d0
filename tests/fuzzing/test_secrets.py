"""Texts that carry a secret: the header `Authorization`, and the URLs of backup locations."""

import re
import socket

import pytest
from hypothesis import given

from espresso.backup.location import Location, LocationError
from espresso.model.errors import SetupError
from espresso.server.settings import absolute_url
from tests.fuzzing.mutations import RANDOM, damaged, examples, or_refused
from tests.support.servers import Server

_SECRET = "hunter2-hunter2-hunter2"
_PLACES = ["ann:hunter2@127.0.0.1:22/a%20b", "ann:%2Fhunter2:x@[::1]/a", "ann:/hunter2@x@localhost"]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded") / "data", f"--token={_SECRET}") as server:
        yield server


def answer_to(server, header):
    """Over a bare socket, since a client would refuse to send most of these."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(b"GET /_tokens HTTP/1.0\r\nAuthorization: %b\r\n\r\n" % header)
        with connection.makefile("rb") as answer:
            return answer.read()


@examples(3)
@given(random=RANDOM)
def test_only_the_whole_secret_is_let_in_and_nothing_quotes_it(guarded, random):
    valid = f"Bearer {_SECRET}"
    for _ in range(40):
        header = random.choice([damaged(valid, random).encode(), damaged(valid.encode(), random)])
        answer = answer_to(guarded, header := header.replace(b"\n", b"").replace(b"\r", b""))
        text = header.decode(errors="replace")
        is_right = re.fullmatch(rf"[ \t]*(?i:bearer) \s*{_SECRET}\s*", text)
        assert int(answer.split()[1]) in ((200, 400) if is_right else (400, 401)), header
        assert b"hunter2" not in answer
    assert answer_to(guarded, valid.encode()).split()[1] == b"200"
    assert "hunter2" not in guarded.log


@examples(5)
@given(RANDOM)
def test_a_location_is_refused_or_parsed_and_neither_shows_its_password(random):
    """The scheme stays whole, since this back end connects only once it is asked for a file."""
    for place in _PLACES * 20:
        location = Location(f"sftp://{damaged(place, random)}")
        try:
            location._read(lambda location=location: location._backend._url.port)
        except LocationError as refusal:
            said = refusal.detail
        else:
            said = location.shown
        # Damage may have moved the word to where it is no password.
        if re.fullmatch(r"sftp://[^/]*:.*@(?!.*hunter2).*", location.url, re.DOTALL):
            assert "hunter2" not in said, location.url


@examples(5)
@given(RANDOM)
def test_a_folder_is_refused_or_means_the_same_to_any_process(random):
    for text in ["~/backups", "../a b", "/a/~"] * 20:
        with or_refused(SetupError):
            url = absolute_url(damaged(text, random).replace("\0", ""))  # No argument holds one.
            assert url.startswith("/") or "://" in url
            assert absolute_url(url) == url


def test_the_home_of_no_user_is_refused():
    with pytest.raises(SetupError, match=r"~no-such-user/a.* home folder"):
        absolute_url("~no-such-user/a")


@pytest.mark.parametrize("url", ["s3:/bucket", "s3:bucket", "SFTP:/me:secret@host/a", "gs:/a"])
def test_a_url_that_lacks_a_slash_is_not_taken_for_a_folder(url):
    with pytest.raises(SetupError, match="mistyped URL") as refusal:
        absolute_url(url)
    assert "secret" not in str(refusal.value)
    assert absolute_url(f"./{url}").endswith(url)
