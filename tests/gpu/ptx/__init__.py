"""An emulator of the PTX that LLVM emits, so that GPU code can be tested without a GPU.

It runs many threads at once with NumPy, gives the bits that the hardware gives, and raises `PtxError` for much that
the hardware lets pass: see `memory`, `races` and `schedule`. It does not model weak memory ordering, so a missing
fence does not show, and it never fuses a `mul` and an `add`, as ptxas may when they name no rounding.
"""

from tests.gpu.ptx.counters import Counts, counting
from tests.gpu.ptx.errors import PtxError
from tests.gpu.ptx.module import Module
from tests.gpu.ptx.seeded import scheduled
