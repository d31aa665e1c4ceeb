"""`pt.save` and `pt.load`: fields in `.npz` and `.vdb` files."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from plait.files import npz, vdb
from plait.storage import asfield

_FORMATS: dict[str, Any] = {".npz": npz, ".vdb": vdb}


def save(path: str | os.PathLike[str], /, **fields: Any) -> None:
    """Write fields and arrays to a `.npz` or a `.vdb` file. If that fails, an earlier file stays as it was."""
    format, given = _format_of(path), {name: asfield(each) for name, each in fields.items()}
    trees = {nodes for each in given.values() if (nodes := getattr(each, "_nodes", None))}
    with _replacing(Path(path)) as file, ExitStack() as held:
        for nodes in sorted(trees, key=id):
            held.enter_context(nodes.lock)
        format.write(file, given)


def load(path: str | os.PathLike[str], /) -> dict[str, Any]:
    """The fields of a `.npz` file that `save` has written, or of any `.vdb` file, by name. They are on the CPU."""
    format = _format_of(path)
    with open(path, "rb") as file:
        try:
            return format.read(file)  # type: ignore[no-any-return]
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


def _format_of(path: str | os.PathLike[str]) -> Any:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        raise ValueError(f"{os.fspath(path)} does not end in .npz or .vdb, which says what format it has")
    return _FORMATS[suffix]


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of another once it is whole."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
