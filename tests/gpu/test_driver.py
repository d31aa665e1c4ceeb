"""The driver is called as `cuda-bindings` documents it, and its failures explain themselves."""

import ast
import ctypes
import functools
import gc
import inspect
import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import plait as pt
from plait.storage import find_gpu
from plait.storage.gpu import driver as source
from tests.gpu.driver import NEW, Driver, Misuse, emulated, why_no_hardware

STORE = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry store(.param .u64 store_address, .param .u32 store_value)
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [store_address];
    ld.param.u32 %r1, [store_value];
    mov.u32 %r2, %ctaid.x;
    mul.wide.u32 %rd2, %r2, 4;
    add.s64 %rd3, %rd1, %rd2;
    st.global.u32 [%rd3], %r1;
    ret;
}
"""


def store(gpu, module, address, value, blocks=1, threads=1):
    """Start a kernel that stores a uint32 for each block."""
    parameters = np.uint64([address, value])
    pointers = np.uint64([parameters.ctypes.data, parameters.ctypes.data + 8])
    gpu.enter()
    gpu.launch(module.function("store"), blocks, threads, pointers.ctypes.data)


def run(script):
    """The output of a script, which must end well and without complaint."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@functools.cache
def every_call():
    """One call of each function that the source uses, as a name and its arguments."""
    calls = {}
    for pools in (True, False):
        with emulated(pools=pools, memory=1 << 20) as driver:
            gpu = find_gpu("cuda")
            memory, pinned = gpu.allocate(1 << 19), gpu.pinned(8)
            store(gpu, gpu.load(STORE), pinned.address, 1)
            gpu.upload(memory.address, pinned.bytes)
            gpu.zero(memory.address, 4)
            gpu.copy(memory.address + 8, memory.address, 8)
            gpu.download(pinned.bytes, memory.address)
            gpu.managed(8)
            gpu.order(1, 2)
            gpu.drain()
            gpu.is_idle()
            with pytest.raises(MemoryError):
                gpu.allocate(1 << 20)
            with pytest.raises(RuntimeError):
                gpu.load("no PTX")
            del memory, pinned
            calls |= {name: arguments for name, *arguments in driver.calls}
    return calls


def names_in_source(pattern):
    nodes = ast.walk(ast.parse(inspect.getsource(source)))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.fullmatch(pattern, node.attr)}


@pytest.fixture
def bindings():
    return pytest.importorskip("cuda.bindings.driver", reason="the cuda extra is not installed")


def test_each_call_has_the_documented_parameters_and_results(bindings):
    assert set(every_call()) == names_in_source(r"cu[A-Z]\w+")
    for name, arguments in every_call().items():
        text = inspect.cleandoc(getattr(bindings, name).__doc__)
        sections = dict(re.findall(r"^ *(Parameters|Returns)\n *-+\n(.*?)(?:\n\s*\n|\Z)", text, re.M | re.S))
        parameters, results = (
            re.findall(r"^ *(\w+) : ", sections.get(title, ""), re.M) for title in ("Parameters", "Returns")
        )
        # The stand-in takes each argument for what its name says, so the same names mean the same order.
        assert list(inspect.signature(getattr(Driver, name)).parameters)[1:] == parameters, name
        assert (len(arguments), getattr(Driver, name).results) == (len(parameters), len(results)), name


def test_each_constant_exists(bindings):
    kinds = [getattr(bindings, name) for name in names_in_source(r"CU[a-z]\w+|cuuint64_t")]
    for name in names_in_source(r"CU[A-Z_0-9]+"):
        assert any(hasattr(holder, name) for holder in (bindings, *kinds)), name
    status = bindings.CUresult
    assert not status.CUDA_SUCCESS
    assert (status.CUDA_ERROR_OUT_OF_MEMORY, status.CUDA_ERROR_NOT_READY, bindings.CU_STREAM_LEGACY) == (
        source._OUT_OF_MEMORY,
        source._NOT_READY,
        source.LEGACY_STREAM,
    )


def test_the_bindings_accept_the_arguments_of_each_call(bindings):
    if "no NVIDIA driver was found" not in (why_no_hardware() or ""):
        pytest.skip("a real driver would act on the stand-in's handles")
    for name, arguments in every_call().items():
        # The bindings convert all arguments before they look for the driver.
        with pytest.raises(RuntimeError, match=r"driver|libcuda|nvcuda"):
            getattr(bindings, name)(*arguments)


def test_a_gpu_describes_itself(gpu):
    found = find_gpu(gpu)
    assert found is find_gpu("cuda:0")
    assert (found.name, found.model.isprintable(), found.model.strip()) == ("cuda", True, found.model)
    assert found.model and found.architecture >= 50 and found.processors >= 1


def test_memory_is_copied_and_zeroed_in_order(gpu):
    gpu = find_gpu(gpu)
    memory, values = gpu.allocate(96), np.arange(12, dtype="u4")
    assert (memory.address % 256, memory.nbytes) == (0, 96)
    gpu.upload(memory.address, values[::-1])
    gpu.copy(memory.address + 48, memory.address, 48)
    gpu.zero(memory.address + 4, 40)
    gpu.download(found := np.empty(24, "u4"), memory.address)
    assert found.tolist() == [11, *[0] * 11, *range(11, -1, -1)]
    assert gpu.is_idle()


def test_a_kernel_writes_to_pinned_memory_from_a_new_thread(gpu):
    gpu = find_gpu(gpu)
    pinned, module = gpu.pinned(16), gpu.load(STORE)
    address, words = pinned.address, pinned.bytes.view("u4")
    del pinned
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store, gpu, module, address, 7, blocks=3).result()
    del module
    assert gpu.is_idle()
    assert words.tolist() == [7, 7, 7, 0]


def test_kernels_copies_and_the_cpu_reach_managed_memory(gpu):
    gpu = find_gpu(gpu)
    if not gpu.pages_on_demand:
        pytest.skip("this GPU backs all of its managed memory at once")
    memory, module = gpu.managed(1 << 30), gpu.load(STORE)
    assert (memory.address % 256, memory.nbytes) == (0, 1 << 30)
    last = memory.address + memory.nbytes - 16
    gpu.upload(memory.address, np.uint32([1, 2, 3, 4]))
    gpu.copy(last, memory.address, 16)
    store(gpu, module, last, 7, blocks=2)
    gpu.zero(last, 4)
    gpu.download(found := np.empty(4, "u4"), last)
    assert found.tolist() == list((ctypes.c_uint32 * 4).from_address(last)) == [0, 7, 3, 4]
    gpu.zero(gpu.managed(0).address, 0)


@pytest.mark.parametrize("pages_on_demand", [True, False])
def test_a_gpu_says_whether_it_pages_on_demand(pages_on_demand):
    with emulated(pages_on_demand=pages_on_demand):
        assert find_gpu("cuda").pages_on_demand is pages_on_demand


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not map more memory than they have")
def test_managed_memory_costs_only_what_is_touched_and_is_freed_after_the_work_in_flight():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    with emulated(memory=1 << 20) as driver:
        gpu, before = find_gpu("cuda"), resident()
        module = gpu.load(STORE.replace("ret;", "ld.global.nc.u32 %r1, [%rd3+4]; ret;"))
        huge = [gpu.managed(1 << 32) for _ in range(50)]
        assert ctypes.string_at(huge[0].address, 4) == bytes([NEW] * 4)
        for index in range(50):
            store(gpu, module, huge[index].address + (1 << 31), 1)
        assert driver.used() == 0
        del huge
        assert not driver.blocks and resident() - before < 1 << 27


def test_managed_memory_runs_out(driver):
    gpu = find_gpu("cuda")
    driver.failures["cuMemAllocManaged"] = ["OUT_OF_MEMORY"] * 2
    for nbytes in (8, 1 << 62, 1 << 70):
        with pytest.raises(MemoryError, match=f"cuda has no room for {nbytes:,} bytes"):
            gpu.managed(nbytes)


def test_faults_of_kernels_are_explained(gpu):
    gpu = find_gpu(gpu)
    with pytest.raises(RuntimeError, match=r"cannot load a kernel: CUDA_ERROR_INVALID_PTX \(.+\)\n.*ptxas"):
        gpu.load(STORE.replace("ret;", "return to sender;"))
    module = gpu.load(STORE)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_NOT_FOUND"):
        module.function("absent")
    with pytest.raises(RuntimeError, match="the driver of cuda reports CUDA_ERROR_"):
        store(gpu, module, 0, 0, threads=2048)


@pytest.mark.parametrize("current", [0, 1, 2])
@pytest.mark.parametrize("name", ["cuda", "cuda:1"])
def test_the_current_device_of_the_thread_stays(current, name):
    with emulated(count=2) as driver:
        gpu = find_gpu(name)
        driver.cuCtxSetCurrent(driver.CUcontext(current))
        x = pt.field(3, "u4", device=name)
        store(gpu, gpu.load(STORE), x._words[0], 5, blocks=2)
        assert x.to_numpy().tolist() == [5, 5, 0]
        del x
        assert max(driver.context, 1) == max(current, 1)


def test_a_launch_is_one_call(driver):
    gpu = find_gpu("cuda")
    module, memory = gpu.load(STORE), gpu.allocate(4)
    store(gpu, module, memory.address, 1)
    assert len(driver.called("cuLaunchKernel")) == 1
    assert not gpu.is_idle()


@pytest.mark.parametrize("pools", [True, False])
def test_memory_is_collected_before_it_runs_out(pools):
    with emulated(memory=1 << 20, pools=pools) as driver:
        kept = pt.field(100_000, background=1, device="cuda")
        cycle = [pt.field(100_000, device="cuda")]
        cycle.append(cycle)
        del cycle
        other = pt.field(100_000, device="cuda")
        with pytest.raises(MemoryError, match="cuda has no room for 400,000 bytes: 248,576 of its 1,048,576 bytes"):
            pt.field(100_000).to("cuda")
        assert bool(driver.called("cuMemPoolTrimTo")) == pools
        assert (kept[99_999], other[0]) == (1, 0)
        del kept, other
        gc.collect()
        assert not driver.blocks


def test_a_field_larger_than_the_gpu(gpu):
    for shape in [(2**20, 2**20), (2**40, 2**40)]:
        with pytest.raises(MemoryError, match="cuda has no room for"):
            pt.field(shape, device=gpu)


@pytest.mark.gpu
def test_a_real_gpu_runs_out_of_memory_and_recovers(hardware):
    gpu = find_gpu(hardware)
    with pytest.raises(MemoryError, match="cuda has no room for"):
        gpu.allocate(gpu.memory)
    assert pt.field(3, background=2, device=hardware)[1] == 2


def test_devices_that_do_not_exist(gpu):
    for name in ("gpu", "cuda:", "cuda:-1", "cuda:0x", "CUDA", 0, None):
        with pytest.raises(ValueError, match="fields live on 'cpu', 'cuda' or 'cuda:N'"):
            pt.field(1, device=name)
    with pytest.raises(ValueError, match=r"'cuda:99' is not available: this process sees \d+ GPU"):
        pt.field(1).to("cuda:99")


def test_a_machine_without_a_gpu():
    with emulated(count=0), pytest.raises(ValueError, match=r"CUDA_ERROR_NO_DEVICE .* CUDA_VISIBLE_DEVICES"):
        pt.field(1, device="cuda")


def test_a_missing_extra_or_driver(monkeypatch, bindings):
    def fail(flags):
        raise RuntimeError("no libcuda")

    monkeypatch.setattr(source, "_gpus", {})
    monkeypatch.setattr(bindings, "cuInit", fail)
    with pytest.raises(ValueError, match="'cuda' is not available: no NVIDIA driver was found"):
        pt.field(1, device="cuda")
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(ValueError, match="the `cuda` extra is missing; install it, or pip install cuda-bindings"):
        pt.field(1, device="cuda")


def test_a_fault_of_the_gpu_is_reported_by_the_next_read(driver):
    x = pt.field(4, device="cuda")
    driver.failures["cuStreamSynchronize"] = ["ILLEGAL_ADDRESS"]
    with pytest.raises(RuntimeError, match=r"reports CUDA_ERROR_ILLEGAL_ADDRESS \(illegal address\)"):
        x.to_numpy()


def test_the_stand_in_sees_misuse(driver):
    gpu = find_gpu("cuda")
    memory = gpu.allocate(8)
    with pytest.raises(Misuse, match="no live allocation"):
        gpu.zero(address := memory.address, 9)
    with pytest.raises(Misuse, match="no live allocation"):
        find_gpu("cuda:1").zero(address, 8)
    del memory
    gc.collect()
    with pytest.raises(Misuse, match="no live allocation"):
        gpu.zero(address, 8)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_from_import_through_a_fork_to_the_exit(gpu, request):
    output = run(f"""
        import os, sys, plait as pt
        pt.field(3).to("cpu")
        print("cuda.bindings" in sys.modules, flush=True)
        if {request.node.callspec.params["gpu"] == "emulated"}:
            from tests.gpu.driver import emulated
            (machine := emulated()).__enter__()
        x = pt.field(9, background=4, device="cuda")
        x[::2] = 5
        capsule, pinned = x.__dlpack__(), x._store.gpu.pinned(8)
        if not os.fork():
            for use in (x.to_numpy, x.clear, x._store.gpu.enter, lambda: pt.field(1, device="cuda:1")):
                try:
                    use()
                except RuntimeError as error:
                    print("'spawn'" in str(error), flush=True)
            del x, capsule, pinned, use
            os._exit(0)
        print(os.wait()[1], x[0], x[1])
        x.clear()
    """)
    assert output.split() == ["False", *["True"] * 4, "0", "5.0", "4.0"]
