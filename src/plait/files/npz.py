"""Plait's own files: the records of `storage/checkpoints`, in an archive that `np.load` can open without pickle.

The array "plait" holds JSON, as UTF-8 bytes: the "version" of the records, a list of the "parts", each after those that
it holds, and the "fields" by name. JSON's own types stand for themselves, and its lists for tuples. Each object has one
key: "dict" for a dict, "part" for the number of a part, and "array" or "scalar" for the name of another array.
"""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from plait.files.attributes import checked
from plait.storage import Field, RecordField
from plait.storage.checkpoints.records import VERSION, Part, describe, restore
from plait.storage.dtypes import Array

_MANIFEST = "plait"
_MOST_DEFLATED = 1032
"""No data shrinks by more in a zip file."""
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ArithmeticError,
    AttributeError,
)


def write(file: BinaryIO, fields: Mapping[str, Field | RecordField]) -> None:
    arrays, parts, numbers = dict[str, Array](), list[Any](), dict[Any, int]()

    def encoded(value: Any, path: str) -> Any:
        match value:
            case np.ndarray() | np.generic():
                name = path if path.isascii() and path.isprintable() and path not in arrays else str(len(arrays))
                arrays[name] = np.asarray(value)
                return {"array" if isinstance(value, np.ndarray) else "scalar": name}
            case dict():
                return {"dict": {key: encoded(item, f"{path}.{key}") for key, item in value.items()}}
            case tuple() | list():
                return [encoded(item, f"{path}.{place}") for place, item in enumerate(value)]
            case _ if isinstance(value, Part):
                if value not in numbers:
                    record = describe(value)
                    record |= {"attrs": checked(record["attrs"], path)} if "attrs" in record else {}
                    parts.append(encoded(record | {"device": "cpu"} if "device" in record else record, path))
                    numbers[value] = len(parts) - 1
                return {"part": numbers[value]}
        return value

    named = {name: encoded(field, name) for name, field in fields.items()}
    manifest = json.dumps({"version": VERSION, "parts": parts, "fields": named}).encode()
    np.savez(file, **{_MANIFEST: np.frombuffer(manifest, np.uint8), **arrays})  # type: ignore[arg-type]


def read(file: BinaryIO) -> dict[str, Any]:
    if file.read(2) != b"PK":
        raise ValueError("it is not a .npz file")
    try:
        with zipfile.ZipFile(file) as archive:
            if f"{_MANIFEST}.npy" not in archive.namelist():
                raise ValueError("pt.save did not write it; open it with np.load, and wrap its arrays with pt.asfield")
            if sum(each.file_size for each in archive.infolist()) > os.fstat(file.fileno()).st_size * _MOST_DEFLATED:
                raise ValueError("it is damaged: its arrays are larger than it could hold")
            return _fields(archive)
    except _DAMAGE as error:
        raise ValueError(f"it is damaged or cut short ({type(error).__name__}: {error})") from None


def _fields(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest, parts = json.loads(_array(archive, _MANIFEST).tobytes()), list[Any]()

    def decoded(value: Any) -> Any:
        match value:
            case {"array": name}:
                return _array(archive, name)
            case {"scalar": name}:
                return _array(archive, name)[()]
            case {"dict": items}:
                return {key: decoded(item) for key, item in items.items()}
            case {"part": number}:
                return parts[number]
            case list():
                return tuple(map(decoded, value))
        return value

    for record in manifest["parts"]:
        parts.append(restore(manifest["version"], decoded(record)))
    fields = {name: decoded(each) for name, each in manifest["fields"].items()}
    if not all(isinstance(each, Field | RecordField) for each in fields.values()):
        raise TypeError("one of its fields is none")
    return fields


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    """NumPy would allocate whatever the header asks for, and stop before the checksum."""
    with archive.open(info := archive.getinfo(f"{name}.npy")) as member:
        is_first = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        try:
            shape, _, dtype = read_header(member)
        except Exception as error:  # a damaged header makes NumPy raise errors of many kinds
            raise zipfile.BadZipFile(f"the array {name} has a bad header") from error
        if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
            raise zipfile.BadZipFile(f"the array {name} does not have the size that its header gives")
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
    return array
