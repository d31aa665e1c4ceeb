"""The GPUs that PTX can be made for. A driver compiles PTX for any GPU that is not older."""

from plait.backend.llvm.generator import Processor
from plait.storage.gpu import Gpu

_ARCHITECTURES = (90, 80)

PARAMETER_BYTES = 32764
"""The most that a kernel can be given, from PTX 8.1 on."""


def find_target(name: str) -> Processor:
    return Processor(name, "nvptx64-nvidia-cuda", name, frozenset({"ptx81"}))


def target_of(gpu: Gpu) -> Processor:
    for number in _ARCHITECTURES:
        if number <= gpu.architecture:
            return find_target(f"sm_{number}")
    raise ValueError(
        f"kernels need a GPU of sm_{min(_ARCHITECTURES)} or later, and the {gpu.model} is sm_{gpu.architecture}"
    )
