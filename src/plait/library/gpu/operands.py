"""Which GPU a library function runs on, and plain views of its fields."""

from typing import Any

from plait.ops import Shape
from plait.storage import Field, Gpu
from plait.storage.geometry import Strides
from plait.storage.gpu.store import OnGpu


def gpu_of(**operands: Any) -> Gpu | None:
    """The GPU that all these arrays and fields are on, or None if none is on any."""
    gpus = [x._store.gpu if isinstance(x, Field) else None for x in operands.values()]
    if gpus.count(gpus[0]) < len(gpus):
        home, names = next(filter(None, gpus)), list(operands)
        name, other = next((name, gpu) for name, gpu in zip(names, gpus, strict=True) if gpu is not home)
        raise ValueError(
            f"`{name}` is on {other.name if other else 'cpu'!r} and `{names[gpus.index(home)]}` on {home.name!r}, "
            f"but they must be on one device; move one, as with pt.asfield({name}).to({home.name!r})"
        )
    return gpus[0]


def strides_of(x: Field) -> Shape | None:
    """In elements, with the cell's last. None for tiles and swizzles."""
    assert isinstance(x._store, OnGpu)
    geometry = x._store.geometry
    return tuple([stride // x.dtype.itemsize for stride in geometry.strides]) if isinstance(geometry, Strides) else None
