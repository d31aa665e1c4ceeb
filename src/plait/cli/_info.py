"""`plait info`: the CPU, the threads, the targets and the versions, as a bug report needs them."""

import plait
from plait.cli import _cache
from plait.cli._exit import BAD_INPUT, fail


def run() -> None:
    """Print the CPU, the threads, the GPU, the targets and the versions."""
    import platform
    from importlib.metadata import version

    from plait.backend.cpu import targets
    from plait.backend.llvm.generator import LLVM_VERSION
    from plait.runtime.targets import INTERPRETER, current

    host = targets.host()
    try:
        threads = plait.get_threads()
        if current() != INTERPRETER:
            targets.find_target(current(), to_run=True)
    except ValueError as error:
        fail(str(error), BAD_INPUT)
    rows = {
        "plait": plait.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "numpy": version("numpy"),
        "llvmlite": f"{version('llvmlite')} (LLVM {'.'.join(map(str, LLVM_VERSION))})",
        "cpu": f"{host.cpu}, with vectors of {host.machine.register_bits} bits",
        "threads": threads,
        "target": current(),
        "targets": ", ".join([*targets.runnable(), INTERPRETER]),
        "gpu": _gpu(),
        "cache": _cache.summary(),
    }
    for name, value in rows.items():
        print(f"{name:<10}{value}")


def _gpu() -> str:
    from plait.storage import find_gpu

    try:
        gpu = find_gpu("cuda")
    except (ValueError, RuntimeError) as error:
        return f"none; {error}"
    return f"{gpu.model}, sm_{gpu.architecture}, with {gpu.memory / 2**30:.0f} GiB"
