"""The values of nodes. Each has a byte for its kind, up to two inactive values, perhaps a mask that selects the second
of those, and then its active values or all of them, which may be halves and may be compressed.
"""

import struct
import zlib
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from plait.files.vdb.packing import compress, expand, padded, words
from plait.files.vdb.stream import Stream, cut_short, damaged, elements
from plait.storage.dtypes import Array, DType
from plait.storage.masks import packed, unpacked

ZIP, ACTIVE_ONLY, BLOSC = 1, 2, 4
"""The flags of a grid's compression."""

_BACKGROUND, _ONE_AND_BACKGROUND, _ALL = 0, 4, 6
_INACTIVE_VALUES = (0, 0, 1, 0, 1, 2, 0)
_HAS_SELECTION = (False, False, False, True, True, True, False)
"""By kind. An inactive value that is not given is minus the background if it is the first, and else the background."""

_SIZE = struct.Struct("<q")
"""Before a compressed stretch; negative if that has been left as it was."""


class Coding(NamedTuple):
    background: Array
    flags: int
    is_half: bool

    @property
    def dtype(self) -> DType:
        """Of a cell."""
        return np.dtype((self.background.dtype, self.background.shape))

    @property
    def stored(self) -> DType:
        is_half = self.is_half and self.background.dtype.kind == "f"
        return np.dtype(("<f2", self.background.shape)) if is_half else self.dtype


def default_flags() -> int:
    return ACTIVE_ONLY | (BLOSC if find_spec("blosc") else ZIP)


@cache
def _blosc() -> Any:
    if not find_spec("blosc"):
        raise ValueError("Blosc compression needs the package blosc; install it with pip install 'plait[vdb]'")
    import blosc

    return blosc


def _inflater(flags: int) -> Callable[[bytes, int], bytes] | None:
    """Neither gives more than a little over the size that is expected."""
    if flags & BLOSC:
        decompress = _blosc().blosc_extension.decompress
        return lambda data, size: decompress(data, False) if int.from_bytes(data[4:8], "little") == size else b""
    return (lambda data, size: zlib.decompressobj().decompress(data, size + 1)) if flags & ZIP else None


def read_nodes(stream: Stream, coding: Coding, cells: int, masks: Array, *, are_leaves: bool) -> tuple[Array, Array]:
    """The masks and the values of some nodes that follow each other. Each leaf starts with its mask, once more."""
    data, at, inflate, width = stream.data, stream.at, _inflater(coding.flags), coding.stored.itemsize
    mask_size, full = cells // 8, coding.dtype.itemsize
    skips = [1 + count * full + has * mask_size for count, has in zip(_INACTIVE_VALUES, _HAS_SELECTION, strict=True)]
    is_sized, has_all = coding.stored == coding.dtype, not coding.flags & ACTIVE_ONLY
    starts, parts, count = list[int](), list[bytes](), int(np.bitwise_count(masks[0]).sum())
    try:
        for _ in range(len(masks)):
            if are_leaves:
                count = int.from_bytes(data[at : (at := at + mask_size)]).bit_count()
            starts.append(at)
            kind = data[at]
            size = width * (cells if has_all or kind == _ALL else count)
            at, length = at + skips[kind], -size
            if inflate and (size or is_sized):
                (length,), at = _SIZE.unpack_from(data, at), at + _SIZE.size
            part = data[at : (at := at + abs(length))]
            if len(part := inflate(part, size) if inflate and length > 0 else part) != size:
                raise ValueError("a node has other values than its mask")
            parts.append(part)
    except Exception as error:  # each decompressor has errors of its own
        raise cut_short() if at + _SIZE.size > len(data) else damaged(f"{error} at byte {at:,}") from None
    stream.take(at - stream.at)

    file, heads = np.frombuffer(data, np.uint8), np.array(starts)
    kinds = file[heads]

    def bytes_at(places: Array, size: int) -> Array:
        return np.asarray(
            np.ndarray(len(data) + 1 - size, f"V{size}", data, strides=(1,))[places].view(np.uint8).reshape(-1, size)
        )

    masks = bytes_at(heads - mask_size, mask_size) if are_leaves else masks
    background, counts = coding.background, np.take(_INACTIVE_VALUES, kinds)
    inactive = np.empty((2, len(heads), 1, *background.shape), background.dtype)
    inactive[0], inactive[1] = ~background if background.dtype == bool else -background, background
    inactive[0, kinds == _BACKGROUND] = background
    for which in range(2):
        given = bytes_at(heads[counts > which] + 1 + which * full, full)
        inactive[which, counts > which, 0] = elements(given.tobytes(), coding.dtype)
    selections, chosen = np.zeros_like(masks), np.take(_HAS_SELECTION, kinds)
    selections[chosen] = bytes_at(heads[chosen] + 1 + counts[chosen] * full, mask_size)
    values, stored = (
        np.empty((len(heads), cells, *background.shape), background.dtype),
        elements(b"".join(parts), coding.stored),
    )
    is_stored = np.where((has_all | (kinds == _ALL))[:, None], np.uint8(255), masks)
    sources = (
        padded(words(stored.astype(values.dtype, copy=False))),
        _starts(is_stored),
        is_stored.view(np.uint64).reshape(-1),
    )
    expand(
        words(values),
        *sources,
        padded(words(inactive.swapaxes(0, 1).copy())),
        selections.view(np.uint64).reshape(-1),
        cells,
        background.size,
    )
    return masks, values


def _starts(masks: Array) -> Array:
    """Where the stored cells of each node start, and then where they end."""
    return padded(np.r_[0, np.bitwise_count(masks.view(np.uint64)).sum(axis=1, dtype=np.int64).cumsum()])


def node_bytes(coding: Coding, masks: Array, values: Array) -> list[bytes]:
    """For each of some nodes."""
    count, cells = values.shape[:2]
    word = f"u{values.itemsize}"
    bits = values.reshape(count, cells, -1).view(word)

    def differ(other: Array) -> Array:
        """The inactive cells that do not have this value, as masks."""
        return np.asarray(
            packed((bits != other).any(axis=2) if bits.shape[2] > 1 else bits[..., 0] != other[..., 0]) & ~masks
        )

    has_other = differ(coding.background.reshape(1, 1, -1).view(word))
    others = bits[np.arange(count), unpacked(has_other, cells).argmax(axis=1)]
    is_mixed: Any = (has_other & differ(others[:, None])).view(np.uint64).any(axis=1) | (not coding.flags & ACTIVE_ONLY)
    kinds = np.where(is_mixed, _ALL, np.where(has_other.view(np.uint64).any(axis=1), _ONE_AND_BACKGROUND, _BACKGROUND))
    heads = np.hstack([kinds.astype(np.uint8)[:, None], others.view(np.uint8), ~has_other])
    starts = _starts(is_stored := np.where(is_mixed[:, None], np.uint8(255), masks))
    stored = np.empty(bits.size, word)
    compress(words(values), stored, starts, is_stored.view(np.uint64).reshape(-1), cells, bits.shape[2])
    data = stored[: starts[count] * bits.shape[2]].view(values.dtype).astype(coding.stored.base, copy=False).tobytes()
    ends = (starts[1 : count + 1] * coding.stored.itemsize).tolist()

    deflate, is_sized = _deflater(coding), coding.stored == coding.dtype
    result, head_bytes, width = [], heads.tobytes(), heads.shape[1]
    for number, (kind, start, stop) in enumerate(zip(kinds.tolist(), [0, *ends], ends, strict=False)):
        head, part = (
            head_bytes[number * width : number * width + (width if kind == _ONE_AND_BACKGROUND else 1)],
            data[start:stop],
        )
        if deflate and (part or is_sized):
            small = deflate(part) if part else part
            part = _SIZE.pack(len(small)) + small if len(small) < len(part) else _SIZE.pack(-len(part)) + part
        result.append(head + part)
    return result


def _deflater(coding: Coding) -> Callable[[bytes], bytes] | None:
    if coding.flags & BLOSC:
        deflate, shuffle, width = _blosc().blosc_extension.compress, _blosc().SHUFFLE, coding.stored.base.itemsize
        return lambda data: deflate(data, width, 5, shuffle, "lz4")
    return partial(zlib.compress, level=1) if coding.flags & ZIP else None
