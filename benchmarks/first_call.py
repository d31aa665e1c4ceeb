"""Print the seconds that a new process takes to start a package, and then for its first sweep of the sparse band.

    python -m benchmarks.first_call plait|taichi|numba CACHE

CACHE is a folder, or `off`. Making the band is not timed.
"""

import os
import sys
import time
from typing import Any


def start(package: str, cache: str) -> Any:
    """Import a package, and do what it needs before a kernel can be defined."""
    if package == "plait":
        os.environ["PLAIT_CACHE"] = cache
        import plait

        return plait.kernel, plait.root
    if package == "numba":
        import numba

        return numba.njit(lambda: 0)()  # its compiler starts with the first function
    os.environ.update(TI_SKIP_VERSION_CHECK="ON", ENABLE_TAICHI_HEADER_PRINT="False")
    import taichi as ti

    threads = int(os.environ["BENCHMARK_THREADS"])
    caching = {"offline_cache": False} if cache == "off" else {"offline_cache_file_path": cache}
    ti.init(arch=ti.cpu, cpu_max_num_threads=threads, log_level="error", **caching)
    return ti


def main(package: str, cache: str) -> None:
    begun = time.perf_counter()
    started = start(package, cache)
    seconds = [time.perf_counter() - begun]

    from benchmarks import band, harness

    def checked(step: harness.Step, *rest: Any) -> harness.Step:
        def timed() -> None:
            begun = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - begun)

        return harness.checked(timed, *rest)

    band.checked, band.start_taichi = checked, lambda: started
    getattr(band, f"{package}_band")()
    print(*seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
