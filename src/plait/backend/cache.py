"""The disk cache: a folder of checksummed entries that only their owner can write.

Nothing that goes wrong here is an error. An entry that cannot be read or trusted is a miss, and one that cannot be
written is compiled again next time.
"""

import contextlib
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from time import time

from plait._clock import IMPORTED_AT

CAPACITY = 256 << 20
"""The bytes that the entries may take. Those that were used longest ago go first."""

_GROUPS = 16
"""Keys that start with one hex digit share a part of the capacity, so a write has only those to look through."""

_NAME = re.compile(r"[0-9a-f]{64}\.(?:[0-9a-f]+\.)?plait")
"""An entry, or one that is being written. Whatever else is in the folder is left alone."""

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """Where the entries are, or None if the cache is off."""
    setting = os.environ.get("PLAIT_CACHE", "").strip()
    if setting.lower() == "off":
        return None
    if setting:
        return Path(os.path.expanduser(setting))
    import platformdirs

    return platformdirs.user_cache_path("plait", appauthor=False)


def key(*parts: bytes) -> str | None:
    """The name of what this Plait makes of `parts`, or None if nothing may be cached."""
    if folder() is None or (sources := _sources()) is None:
        return None
    return _digest(sources, sys.version.encode(), *parts).hex()


def read(key: str) -> bytes | None:
    if (home := folder()) is None:
        return None
    path = home / f"{key}.plait"
    try:
        with open(path, "rb", opener=_open) as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _digest(key.encode(), data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def write(key: str, data: bytes) -> None:
    """Others see the whole entry or none, since it gets its name only when it is complete."""
    if (home := folder()) is None:
        return
    draft = home / f"{key}.{os.urandom(8).hex()}.plait"
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        with open(draft, "xb", opener=_open) as file:
            file.write(_digest(key.encode(), data) + data)
        draft.replace(home / f"{key}.plait")
    except OSError:
        _remove(draft)
    room = CAPACITY // _GROUPS
    for path, status in sorted(entries(key[0]), key=lambda entry: -entry[1].st_mtime):
        if (room := room - status.st_size) < 0:
            _remove(path)


def entries(prefix: str = "") -> Iterator[tuple[Path, os.stat_result]]:
    """The entries whose keys start so, with those that a killed process left half written."""
    if (home := folder()) is not None:
        with contextlib.suppress(OSError):
            for name in os.listdir(home):
                if name.startswith(prefix) and _NAME.fullmatch(name):
                    with contextlib.suppress(OSError):
                        yield home / name, (home / name).lstat()


def clear() -> None:
    for path, _ in entries():
        _remove(path)


@cache
def _sources() -> bytes | None:
    """A digest of Plait's own text. None if it was edited after the import, when the files may not be what runs."""
    texts, now = list[bytes](), time()
    try:
        for entry in _source_files(Path(__file__).parents[1]):
            descriptor = os.open(entry, os.O_RDONLY)  # a file object would take as long again
            try:
                status = os.fstat(descriptor)
                texts += entry.name.encode(), os.read(descriptor, status.st_size)
            finally:
                os.close(descriptor)
            # A time in the future comes from another machine's clock.
            if IMPORTED_AT <= status.st_mtime <= now + 1:
                return None
    except OSError:
        return None
    return _digest(*texts)


def _source_files(folder: os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".ll")):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry)


def _digest(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


def _open(path: str, flags: int) -> int:
    """Without waiting, in case someone has put a pipe there."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that will run, so nobody else may have been able to write it."""
    if sys.platform == "win32":
        return True  # the user's profile has its own access list
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
