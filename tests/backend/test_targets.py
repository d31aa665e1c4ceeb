"""Each instruction set: the same bits, its own registers, and no call that might not resolve."""

import re
import shutil
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest

import plait as pt
from plait import ops
from plait.backend.cpu import compiler, emit, pool, system
from plait.backend.cpu.calls import Frame
from plait.backend.cpu.targets import find_target
from plait.backend.llvm import generator
from plait.ir.machine import Read
from plait.passes.core.options import Report
from plait.passes.pipeline import lower
from plait.storage.fieldtype import Word
from tests.passes.watching import inner_loops

F = np.float32


@pt.kernel
def stencil(x, y):
    for i, j in pt.grid(range(1, x.shape[0] - 1), range(1, x.shape[1] - 1)):
        y[i, j] = (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]) / 3


@pt.kernel
def escape(x, y):
    for i, j in x:
        z, n = x[i, j], 0
        while n < 30 and z * z < 4:
            z, n = z * z - 0.8, n + 1
        y[i, j] = n


@pt.kernel
def functions(x, y):
    for i, j in x:
        v = x[i, j] * 10.0 ** (j % 9)
        y[i, j] = np.sin(v) + np.exp(x[i, j]) * np.tanh(v) - np.log(abs(v)) + np.floor(v) + np.rint(v / 7)


@pt.kernel
def integers(x, y):
    for i, j in x:
        k = np.int32(x[i, j] * 3e9)
        y[i, j] = (k // (j + 1) ^ k % 7 << j) + np.uint8(x[i, j] * 300) + min(x[i, j], -x[i, j]) + max(x[i, j], 0.0)


@pt.kernel
def halves(x, y):
    for i, j in x:
        y[i, j] = F(np.float16(x[i, j]) * np.float16(i)) + F(ml_dtypes.bfloat16(x[i, j]))


@pt.kernel
def row_sums(x, y):
    for i in pt.grid(x.shape[0]):
        total = 0
        for j in pt.grid(x.shape[1]):
            total += x[i, j] * x[i, j]
        y[i, 0] = total


@pt.kernel
def small_matrices(x, y):
    for i, j in pt.grid(x.shape[0] - 1, x.shape[1] - 1):
        m = np.array([[x[i, j], x[i, j + 1]], [x[i + 1, j], x[i + 1, j + 1]]])
        y[i, j] = np.linalg.svd(m @ m.T + m)[1][0]


@pt.kernel
def tiles(x, y):
    for i, j in pt.grid(range(0, x.shape[0], 4), range(0, x.shape[1], 8)):
        tile = pt.vector.load(x, (i, j), (4, 8), fill=0)
        pt.vector.store(y, (i, j), tile @ tile.T @ tile)


KERNELS = [stencil, escape, functions, integers, halves, row_sums, small_matrices, tiles]


def arguments():
    x = np.random.default_rng(0).standard_normal((19, 37)).astype(F)
    return x, np.zeros_like(x)


def native_result(kernel):
    x, y = arguments()
    kernel(x, y)
    assert y.any()
    return y


def test_every_primitive_has_a_lowering():
    assert set(ops.PRIMITIVES) - set(emit.LOWERINGS) == {"mul_no_nan"}  # which `legalise` makes a select


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_oldest_x86_gives_the_same_bits_and_calls_only_what_is_linked(kernel, monkeypatch):
    listing = kernel.inspect(*arguments(), target="x86-64-v2")
    called = set(re.findall(r"(?:callq|jmp)\s+\*?(\w+)@(?:PLT|GOT)", listing.asm))
    assert called <= {*pool.SERVICES, *system.library_functions()}
    if not find_target("native", to_run=True).is_x86:
        pytest.skip("this CPU does not run x86 code")
    expected = native_result(kernel)
    monkeypatch.setenv("PLAIT_TARGET", "x86-64-v2")
    np.testing.assert_array_equal(native_result(kernel), expected)


def test_a_light_stencil_takes_half_of_them_and_permutes_its_middle_loads():
    @pt.kernel
    def blur(x, y):
        for i, j in pt.grid(len(x), range(2, x.shape[1] - 2)):
            y[i, j] = x[i, j - 2] + x[i, j - 1] + x[i, j] + x[i, j + 1] + x[i, j + 2]

    (loop,) = inner_loops(blur, *arguments(), target="x86-64-v4")
    assert len(loop.body.find(Read)) == 2
    assert re.search(r"vaddps.*%ymm", blur.inspect(*arguments(), target="x86-64-v4").asm)


@pytest.mark.parametrize("kernel", [functions, row_sums])
def test_avx512_uses_its_wide_registers(kernel):
    asm = kernel.inspect(*arguments(), target="x86-64-v4").asm
    assert re.search(r"v(add|mul|fmadd\d+)ps.*%zmm", asm)
    assert set(re.findall(r"callq\s+\*?(\w+)@", asm)) <= set(pool.SERVICES)


def test_an_unknown_target_lists_the_known_ones(monkeypatch):
    with pytest.raises(ValueError, match="unknown target 'avx9'; use one of native, x86-64-v2"):
        stencil.inspect(*arguments(), target="avx9")
    monkeypatch.setenv("PLAIT_TARGET", "aarch64")
    with pytest.raises(ValueError, match="PLAIT_TARGET 'aarch64'"):
        stencil(*arguments())


# A program without a C library: it runs the kernel on a memory image, on one thread, and writes the image out.
START = """
    .globl _start, memcpy, PyMem_RawMalloc, PyMem_RawFree, PyThread_acquire_lock_timed, PyThread_release_lock
    .globl yield_thread, PyEval_SaveThread, PyEval_RestoreThread, PyThread_get_thread_ident
_start:
    ldr x0, =plait_settings
    mov x1, 1
    stp x1, x1, [x0]
    ldr x0, =kernel
    ldr x1, =image
    bl plait_enter
    mov x19, x0
    mov x0, 1
    ldr x1, =image
    ldr x2, =image_end
    sub x2, x2, x1
    mov x8, 64
    svc 0
    mov x0, x19
    mov x8, 93
    svc 0
PyMem_RawMalloc:
    ldr x1, =heap_used
    ldr x2, [x1]
    add x3, x2, x0
    str x3, [x1]
    ldr x0, =heap
    add x0, x0, x2
PyMem_RawFree:
PyThread_acquire_lock_timed:
PyThread_release_lock:
PyEval_SaveThread:
PyEval_RestoreThread:
PyThread_get_thread_ident:
yield_thread:
    ret
memcpy:
    udf 0
    .section .image, "aw"
image:
    .incbin "image.bin"
image_end:
    .lcomm heap_used, 8
    .lcomm heap, 1 << 26
"""
IMAGE = 0x10000000
LINKING = [f"--section-start=.image={IMAGE:#x}", "--unresolved-symbols=ignore-all"]  # nothing here prints
TOOLS = ["aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"]


def compile_ahead(lowered, target, folder, name):
    """Write the object files of a function and of all its versions, whose slots the linker then fills."""
    emitted, objects = emit.emit(lowered, target), [f"{name}.o"]
    names = [f"{name}_{slot}" for slot in range(len(emitted.versions))]
    slots = ", ".join(f"{{ptr, ptr}} {{ptr @{each}, ptr null}}" for each in names)
    text = emitted.text.replace("@kernel(", f"@{name}(").replace("@first_site =", "@first_site = internal")
    text = re.sub("@slots = .*", f"@slots = internal global [{len(names)} x {{ptr, ptr}}] [{slots}]", text)
    for each, version in zip(names, emitted.versions, strict=True):
        text += f"declare i32 @{each}(ptr, ptr, i64)\n"
        objects += compile_ahead(lower(version, target.machine, Report()), target, folder, each)
    (folder / objects[0]).write_bytes(generator.compile_object(text, target))
    return objects


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason="needs qemu-user and binutils-aarch64-linux-gnu")
@pytest.mark.parametrize("kernel", KERNELS)
def test_aarch64_gives_the_same_bits(kernel, tmp_path, monkeypatch):
    expected, functions = native_result(kernel), []
    monkeypatch.setattr(compiler, "lower", lambda given, *rest: functions.append(given) or lower(given, *rest))
    x, y = arguments()
    kernel.inspect(x, y)
    target = find_target("aarch64", to_run=False)
    function = lower(functions[0], target.machine, Report())

    room, words = 4096, [0] * Frame(function).fields[0]
    for number, array in enumerate((x, y)):
        own = list(pt.asfield(array)._words)
        own[Word.DATA] = IMAGE + room + number * x.nbytes
        words += own
    block = struct.pack(f"{len(words)}q", *words).ljust(room, b"\0")
    (tmp_path / "image.bin").write_bytes(block + x.tobytes() + y.tobytes())
    (tmp_path / "start.s").write_text(START)
    objects = compile_ahead(function, target, tmp_path, "kernel")
    (tmp_path / "runtime.o").write_bytes(generator.compile_object(pool.runtime_text(is_x86=False), target))
    for command in (
        [TOOLS[0], "start.s", "-o", "start.o"],
        [TOOLS[1], *LINKING, "start.o", *objects, "runtime.o", "-o", "main"],
        [TOOLS[2], "main"],
    ):
        image = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    np.testing.assert_array_equal(np.frombuffer(image, F, y.size, room + x.nbytes).reshape(y.shape), expected)
