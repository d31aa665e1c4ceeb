"""Kernels on Dask arrays, for data that is larger than one machine's memory."""

from plait.dask._mapping import map_kernel

__all__ = ["map_kernel"]
