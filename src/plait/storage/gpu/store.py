"""The dense store in a GPU's memory. Its addresses go only to the driver, which orders each access after the last."""

import copy
from math import prod
from typing import Any

import numpy as np

from plait.storage.addressing import Box, Positions, mesh, pieces, slices, whole
from plait.storage.dtypes import Array
from plait.storage.fieldtype import FieldType
from plait.storage.geometry import Geometry, Strides
from plait.storage.gpu.driver import Gpu
from plait.storage.gpu.transfers import gather, is_worth_reading, repeat, scatter
from plait.storage.host import over
from plait.storage.options import Options, Shape
from plait.storage.store import OVERLAPPING, READ_ONLY, Dense, Store
from plait.storage.system import Buffer


class OnGpu(Dense):
    """The elements that `geometry` puts around `address`, in memory that lives as long as `owner` does."""

    gpu: Gpu

    def __init__(
        self, gpu: Gpu, owner: object, address: int, geometry: Geometry, read_only: bool = False, wait: bool = False
    ) -> None:
        self.gpu = gpu
        self.owner = owner
        self.address = address
        self.read_only = read_only
        self.must_wait = wait
        self.dtype = geometry.dtype
        self.extents = geometry.extents
        self.ndim = geometry.ndim
        self.is_writable = not (read_only or geometry.overlaps)
        self._geometry = geometry

    def describe(self, options: Options) -> tuple[FieldType, tuple[int, ...]]:
        field_type, words = self._geometry.describe(options, self.gpu.name)
        if self.address % field_type.unit:
            raise ValueError(
                f"a GPU cannot use {self.dtype} at the address {self.address:#x}, which is no multiple of "
                f"{field_type.unit}; copy the array first"
            )
        return field_type, (self.address, 0, *words)

    def narrowed(self, extents: Shape, ndim: int) -> "OnGpu":
        return self.rearranged(0, self._geometry.narrowed(extents, ndim))

    def rearranged(self, offset: int, geometry: Geometry) -> "OnGpu":
        """The same memory with another geometry, whose address is `offset` bytes on."""
        address = self.address + offset if all(geometry.extents) else self.address
        return OnGpu(self.gpu, self.owner, address, geometry, self.read_only, self.must_wait)

    @property
    def geometry(self) -> Geometry:
        return self._geometry

    def image(self) -> Array:
        low, high = self._geometry.span
        image = Buffer(high - low).bytes
        self.gpu.download(image, self.address + low)
        return image

    def why_unwritable(self) -> str | None:
        return None if self.is_writable else READ_ONLY if self.read_only else OVERLAPPING

    def get_one(self, position: tuple[int, ...]) -> Any:
        return self.get(list(map(np.asarray, position)))[()]

    def set_one(self, position: tuple[int, ...], value: Array) -> None:
        self.set(list(map(np.asarray, position)), value)

    def get(self, at: Positions) -> Array:
        return gather(self.gpu, self.address, self._geometry.offsets(at), self.dtype)

    def set(self, at: Positions, values: Array) -> None:
        offsets = self._geometry.offsets(at)
        distinct, latest = np.unique(offsets.ravel()[::-1], return_index=True)
        scatter(self.gpu, self.address, distinct, np.broadcast_to(values, offsets.shape).ravel()[::-1][latest])
        self._settle()

    def read(self, box: Box) -> Array:
        if (part := self._part(box)) is None:
            return super().read(box)
        if part._is_row_major:
            values = np.empty(part.extents, self.dtype)
            self.gpu.download(values, part.address)
            return values
        low, high = part.geometry.span
        if is_worth_reading(high - low, prod(part.extents) * self.dtype.itemsize):
            return over(part.image(), part.geometry).read(whole(part.extents))
        return super().read(box)

    def write(self, box: Box, values: Array) -> None:
        part = self._part(box)
        if part is None or not part.geometry.is_packed:
            for where, at in pieces(box):
                scatter(self.gpu, self.address, self._geometry.offsets(at), values[where])
        else:
            part._overwrite(values)
        self._settle()

    def assign(self, box: Box, source: Store) -> None:
        if (part := self._part(box)) and isinstance(source, OnGpu) and source.gpu is self.gpu:
            low, high = part.geometry.span
            is_apart = abs(part.address - source.address) >= high - low
            if is_apart and part.geometry.is_packed and part.geometry.key == source.geometry.key:
                self.gpu.copy(part.address + low, source.address + low, high - low)
                self._settle()
                source._settle()
                return
        super().assign(box, source)

    def __deepcopy__(self, memo: dict[int, Any]) -> "OnGpu":
        geometry = self._geometry
        is_view = isinstance(geometry, Strides) and geometry.given is None
        if is_view and (geometry.span[0] or not geometry.is_packed):
            # As on the CPU, a view of someone's array keeps only the order of its axes.
            return uploaded(copy.deepcopy(over(self.image(), geometry)), self.gpu)
        twin, (low, high) = allocated(self.gpu, geometry.alone()), geometry.span
        self.gpu.copy(twin.address + low, self.address + low, high - low)
        self._settle()
        return twin

    @property
    def _is_row_major(self) -> bool:
        return isinstance(self._geometry, Strides) and self._geometry.is_row_major

    def _part(self, box: Box) -> "OnGpu | None":
        """A box as a store of its own, where it has a geometry."""
        part = self._geometry.part(box) if all(box) else None
        return part and self.rearranged(*part)

    def _overwrite(self, values: Array) -> None:
        """Store a value for each element of a packed geometry."""
        low, high = self._geometry.span
        if (pattern := self._pattern(values)) is not None:
            repeat(self.gpu, self.address + low, high - low, pattern)
        elif self._is_row_major:
            self.gpu.upload(self.address, values)
        else:
            image = Buffer(high - low).bytes
            over(image, self._geometry).write(whole(self.extents), values)
            self.gpu.upload(self.address + low, image)

    def _pattern(self, values: Array) -> bytes | None:
        """The bytes that repeat all through a packed geometry, if the values are broadcast from one short run."""
        varies = [extent > 1 and stride != 0 for extent, stride in zip(values.shape, values.strides, strict=True)]
        box = tuple(range(extent if moves else 1) for extent, moves in zip(values.shape, varies, strict=True))
        run = values[slices(box)]
        if run.size == values.size or run.size > 4096:
            return None
        # Offsets are sums over the axes, but for a swizzle, which moves whole cells.
        if any(varies[: self.ndim]) and not isinstance(self._geometry, Strides):
            return None
        offsets = self._geometry.offsets(mesh(box)).ravel()
        return run.ravel()[np.argsort(offsets)].tobytes() if np.ptp(offsets) < run.size else None

    def _settle(self) -> None:
        if self.must_wait:
            self.gpu.synchronize()


def allocated(gpu: Gpu, geometry: Geometry) -> OnGpu:
    """A store in new memory, which holds anything."""
    low, high = geometry.span
    memory = gpu.allocate(high - low)
    return OnGpu(gpu, memory, memory.address - low, geometry)


def uploaded(store: Dense, gpu: Gpu) -> OnGpu:
    """A copy of a store of another device, with the same geometry."""
    twin = allocated(gpu, store.geometry.alone())
    gpu.upload(twin.address + twin.geometry.span[0], store.image())
    return twin
