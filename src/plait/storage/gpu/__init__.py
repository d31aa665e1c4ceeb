"""Dense fields in the memory of an NVIDIA GPU, and the driver that holds it and runs kernels on it."""

from plait.storage.gpu.driver import Allocation, Gpu, Module, Pinned, as_device, find_gpu
