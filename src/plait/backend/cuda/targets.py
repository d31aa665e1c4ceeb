"""Choose the PTX for a GPU. A driver compiles PTX for any GPU that is not older."""

from plait.backend import GPU_TARGETS
from plait.backend.llvm.generator import Processor
from plait.storage.gpu import Gpu

PARAMETER_BYTES = 32764
"""The most that a kernel can be given, from PTX 8.1 on."""


def find_target(name: str) -> Processor:
    # An older version of PTX suits more drivers, but sm_100 came with 8.6.
    version = "ptx86" if GPU_TARGETS[name] >= 100 else "ptx81"
    return Processor(name, "nvptx64-nvidia-cuda", name, frozenset({version}))


def target_of(gpu: Gpu) -> Processor:
    if older := [name for name, capability in GPU_TARGETS.items() if capability <= gpu.architecture]:
        return find_target(older[-1])
    oldest = next(iter(GPU_TARGETS))
    raise ValueError(f"kernels need a GPU of {oldest} or later, and the {gpu.model} is sm_{gpu.architecture}")
