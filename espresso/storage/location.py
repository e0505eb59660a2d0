"""The place where backups and snapshots are kept: a folder, or any URL that fsspec knows.

A file there is whole or absent. Every method blocks, so call it in a thread or a worker, but none
blocks for good: a stalled server or mount gives `LocationError`. A write that was given up may
still arrive.
"""

import os
import secrets
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from espresso.model import limits
from espresso.model.errors import Unavailable

T = TypeVar("T")

SUCCESS = "_SUCCESS"

_PATIENCE_SECONDS = 30.0
_SLOWEST_BYTES_PER_SECOND = 128 * limits.KIB
_MOST_OVERDUE = 4
"""Beyond this the location is not asked, or its callers would take up every thread."""

_overdue: defaultdict[str, set[Future[Any]]] = defaultdict(set)
"""By URL, the calls that were given up and have yet to end."""


class LocationError(Unavailable):
    code = "backup_location_unavailable"


class Location:
    """Paths are relative to the URL. One that is read and absent raises `FileNotFoundError`."""

    def __init__(self, url: str) -> None:
        self.url = url

    def __reduce__(self) -> tuple[type["Location"], tuple[str]]:
        return Location, (self.url,)

    def upload(self, source: Path, path: str) -> None:
        def upload() -> None:
            if self._is_local:
                with _replacing(Path(self._full(path))) as draft:
                    shutil.copyfile(source, draft)
            else:
                self._files.put_file(str(source), self._full(path))

        self._write(upload, source.stat().st_size)

    def write(self, path: str, data: bytes) -> None:
        def write() -> None:
            if self._is_local:
                with _replacing(Path(self._full(path))) as draft:
                    draft.write_bytes(data)
            else:
                self._files.pipe_file(self._full(path), data)

        self._write(write, len(data))

    def download(self, path: str, target: Path) -> None:
        self._read(lambda: self._files.get_file(self._full(path), str(target)), self.size(path))

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        def read() -> bytes:
            try:
                data: bytes = self._files.cat_file(self._full(path), start=start, end=end)
            except OSError:
                # A folder gives nothing for a range beyond a file's end, but S3 gives an error.
                if start is None or start < self._files.size(self._full(path)):
                    raise
                return b""
            return data

        return self._read(read, end - (start or 0) if end else 0)

    def size(self, path: str) -> int:
        return self._read(lambda: int(self._files.size(self._full(path))))

    def names(self, folder: str) -> list[str]:
        def names() -> list[str]:
            with suppress(FileNotFoundError, NotADirectoryError):
                found = self._files.ls(self._full(folder), detail=False)
                return sorted(name.rstrip("/").rpartition("/")[2] for name in found)
            return []

        return self._read(names)

    def remove(self, path: str) -> None:
        """A file, or a folder with all that is in it."""

        def remove_one(name: str) -> None:
            with suppress(FileNotFoundError):
                is_folder = self._is_local and Path(name).is_dir()
                (self._files.rmdir if is_folder else self._files.rm_file)(name)

        # Not `rm`, which would read a * or [ in the location's own path as a pattern.
        names = self._write(lambda: self._files.find(self._full(path), withdirs=self._is_local))
        # The mark of a finished snapshot goes first, and a folder after what is in it.
        for name in sorted(names, key=lambda n: (n.endswith(f"/{SUCCESS}"), n), reverse=True):
            self._write(partial(remove_one, name))

    def require_writable(self) -> None:
        probe = f"_probe-{secrets.token_hex(8)}"
        self.write(probe, b"")
        self.remove(probe)

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec  # It is slow to load, and a node may never need it.

        files, root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        return files, root.rstrip("/")

    @property
    def _files(self) -> Any:
        return self._opened[0]

    @property
    def _is_local(self) -> bool:
        return "file" in self._files.protocol

    def _full(self, path: str) -> str:
        return f"{self._opened[1]}/{path}"

    def _read(self, call: Callable[[], T], size: int = 0) -> T:
        with self._errors("read from", FileNotFoundError):
            return _in_time(call, size, _overdue[self.url])

    def _write(self, call: Callable[[], T], size: int = 0) -> T:
        with self._errors("write to"):
            return _in_time(call, size, _overdue[self.url])

    @contextmanager
    def _errors(self, verb: str, *passed_on: type[Exception]) -> Iterator[None]:
        try:
            yield
        except passed_on:
            raise
        except Exception as error:  # Each file system has errors of its own.
            raise LocationError(
                f"Cannot {verb} {self.shown}: {str(error).replace(self.url, self.shown)}. "
                "Check that it exists, has room, and that every node may use it."
            ) from error

    @property
    def shown(self) -> str:
        """Without any password."""
        scheme, separator, rest = self.url.partition("://")
        return scheme + separator + rest.rpartition("@")[2]


def _in_time(call: Callable[[], T], size: int, overdue: set[Future[Any]]) -> T:
    """A call on a hung mount cannot be ended, so each has a thread that can be left behind."""
    if len(overdue) >= _MOST_OVERDUE:
        raise TimeoutError("it has yet to answer earlier requests")
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    seconds = _PATIENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
    if wait([outcome], seconds).not_done:
        overdue.add(outcome)
        outcome.add_done_callback(overdue.remove)
        raise TimeoutError(f"it did not answer within {seconds:.0f} s")
    return outcome.result()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """fsspec's own local writes are neither atomic nor synced."""
    created = [folder for folder in target.parents if not folder.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        sync(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    for folder in (target.parent, *(folder.parent for folder in created)):
        sync(folder)
