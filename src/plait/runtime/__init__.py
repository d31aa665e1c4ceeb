"""The kernel object: specialise, cache, launch and raise errors."""

from plait.frontend import Const, atomic_add, atomic_cas, atomic_max, atomic_min, grid, prange
from plait.runtime.kernels import Kernel, kernel
from plait.runtime.targets import get_threads, set_threads
from plait.runtime.watching import debug, profile
