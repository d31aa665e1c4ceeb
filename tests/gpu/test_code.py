"""What the PTX looks like: ptxas takes it, it computes what was asked, and its accesses suit the memory."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import plait as pt
from plait import ops
from plait.backend import cuda
from plait.backend.cuda import emit
from plait.ir.verify import verify
from plait.passes.core.options import Report
from plait.passes.gpu import pipeline
from plait.runtime import targets
from tests.fuzz.inputs import Inputs
from tests.fuzz.kernels import FAMILIES, generate
from tests.gpu.driver import emulated
from tests.gpu.ptx import counting
from tests.gpu.ptx.ptxas import TARGETS, assemble, needs_ptxas
from tests.gpu.support import LAYOUTS, check, on, random
from tests.gpu.test_loops import axpy, smooth, softmax, transpose

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def has_lists(type):
    return type.gate().test == "length"


def functions_of(monkeypatch, run):
    """Those that are compiled during a call."""
    found, runner = [], targets.runner

    def recording(function, *rest):
        found.extend([] if any(has_lists(field.type) for field in function.fields) else [function])
        return runner(function, *rest)

    monkeypatch.setattr(targets, "runner", recording)
    run()
    return found


EXAMPLES = {
    "smooth.py": ["volume.npy", "--steps", "1"],
    "mpm.py": ["--particles", "100", "--frames", "1"],
    "nbody.py": ["--bodies", "32", "--steps", "1"],
    "poisson.py": ["--size", "16"],
    "raymarch.py": ["--width", "16", "--height", "16"],
}
"""Those that compile quickly, and in this process."""


@needs_ptxas
@pytest.mark.parametrize("example", EXAMPLES)
def test_ptxas_takes_the_examples(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [example, *EXAMPLES[example]])
    np.save("volume.npy", np.ones((9, 9, 9)))
    functions = functions_of(monkeypatch, lambda: runpy.run_path(ROOT / "examples" / example, run_name="__main__"))
    assert functions
    for function in functions:
        for target in TARGETS:
            assemble(cuda.inspect_function(function, target).asm, target, tmp_path)


@needs_ptxas
def test_ptxas_takes_the_example_for_dask(tmp_path):
    example, x = runpy.run_path(ROOT / "examples" / "out_of_core.py"), random((8, 8, 8))
    for target in TARGETS:
        assemble(example["waves"].inspect(x, 0, target=target).asm, target, tmp_path)
        assemble(example["roughness"].inspect(x, 0 * x, target=target).asm, target, tmp_path)


@needs_ptxas
@pytest.mark.parametrize("family", FAMILIES)
def test_ptxas_takes_random_kernels_and_each_pass_leaves_them_well_formed(family, tmp_path):
    assembled = 0
    for seed in range(100, 200):
        (path := tmp_path / f"case{seed}.py").write_text(generate(family, seed))
        case = runpy.run_path(path)
        arguments = next(iter(case["calls"](Inputs())))
        if not any(isinstance(x, pt.Field) and has_lists(x._type) for x in arguments):
            target = TARGETS[assembled]
            code = pt.kernel(case["kernel"]).inspect(*arguments, target=target)
            assemble(code.asm, target, tmp_path)
            for stage, function in pipeline.stages(code._function, Report()):
                verify(function, stage)
            if (assembled := assembled + 1) == len(TARGETS):
                return
    pytest.fail("no case has only dense fields")


@needs_ptxas
@pytest.mark.parametrize("target", TARGETS)
def test_the_benchmarks_do_not_spill(target, tmp_path, monkeypatch, driver):
    x, cube = random((70, 70)), random((8, 8, 8))
    sweep = importlib.import_module("benchmarks.stencil").sweep
    listings = [sweep.inspect(pt.asfield(cube, boundary="constant"), 0 * cube, target=target)]
    listings.append(softmax.inspect(x, 0 * x, target=target))
    library = importlib.import_module("plait.library.reductions")._kernels("sum", x.dtype, ())
    listings.append(library.into.inspect(x.ravel(), x[0, 0, ...], target=target))
    copy_cells = importlib.import_module("plait.library.copies").copy_cells
    listings.append(copy_cells.inspect(cube.transpose(0, 2, 1), 0 * cube, target=target))
    for listing in listings:
        assert set(re.findall(r"(\d+) bytes spill", assemble(listing.asm, target, tmp_path))) == {"0"}


def test_a_product_and_a_sum_are_fused_only_on_request():
    x = random(9)
    assert "fma" not in axpy.inspect(x, 0 * x, 2.0, target="sm_80").asm
    assert "fma.rn.f32" in pt.kernel(fastmath=True)(axpy).inspect(x, 0 * x, 2.0, target="sm_80").asm


def test_every_primitive_has_a_lowering():
    assert set(ops.PRIMITIVES) - set(emit.LOWERINGS) == {"mul_no_nan"}  # which `legalise` makes a select


def traffic(kernel, *arguments):
    there = on("cuda", *arguments)
    with counting() as counts:
        kernel(*there)
    return counts


@pytest.mark.parametrize("layout", ["rows", "columns", "tiles", "swizzled"])
def test_accesses_coalesce_and_take_128_bits(driver, layout):
    x, y = (LAYOUTS[layout](random((64, 64))) for _ in range(2))
    counts = traffic(axpy, x, y, 2.0)
    assert (counts.loads.efficiency, counts.stores.efficiency) == (1, 1)
    assert counts.loads.bytes == counts.loads.requests * 32 * 16 == 2 * 64 * 64 * 4
    assert counts.stores.bytes == counts.stores.requests * 32 * 16


def test_a_stencil_shares_the_loads_along_its_row(driver):
    x = pt.asfield(random((16, 8, 128)), boundary="constant")
    assert traffic(smooth, x, np.zeros(x.shape, np.float32)).loads.bytes <= 4.5 * x.nbytes


def test_a_stencil_blends_nothing_and_indexes_in_32_bits():
    x = pt.asfield(random((9, 9, 9)), boundary="constant")
    ptx = importlib.import_module("benchmarks.stencil").sweep.inspect(x, random((9, 9, 9)), target="sm_90").asm
    _, aligned, unaligned, _ = ptx.split(".entry ")
    assert not re.search(r"selp\.[bf]32|setp\.\w+\.[sub]64|mul\.lo\.[su]64", aligned + unaligned)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_a_transpose_coalesces_on_both_sides_without_bank_conflicts(driver, dtype):
    x = random((128, 64), dtype)
    counts = traffic(pt.copy, x.T, np.zeros((64, 128), dtype))
    assert (counts.loads.efficiency, counts.stores.efficiency, counts.bank_conflict) == (1, 1, 1)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sums_coalesce_whichever_way_the_field_lies(driver, layout, axis):
    counts = traffic(lambda x: pt.sum(x, axis), LAYOUTS[layout](random((256, 256))))
    assert counts.loads.efficiency > 0.8


def test_the_report_says_how_a_loop_runs():
    x = random((70, 70))
    assert "tile of shared memory with Sw<5,0,5>" in transpose.inspect(x, 0 * x, target="sm_90").report
    assert "4 cells a thread, with 128-bit accesses" in axpy.inspect(x, 0 * x, 2.0, target="sm_90").report
    report = softmax.inspect(x, 0 * x, target="sm_90").report
    assert "a block of threads for each iteration" in report
    assert "gather" not in report


def test_inspect_follows_the_fields_to_their_gpu(driver):
    assert ".target sm_90" in axpy.inspect(*on("cuda", random(9), random(9)), 2.0).asm


@pytest.mark.parametrize(("architecture", "target"), [(80, 80), (89, 80), (90, 90), (100, 100), (120, 100)])
def test_a_gpu_gets_the_newest_target_that_it_can_run(architecture, target):
    kernel = pt.kernel(axpy)  # A new one, since what a kernel has loaded belongs to one machine.
    with emulated(architecture=architecture):
        there = check(kernel, "cuda", random(99), random(99, seed=1), 2.0)
        assert f".target sm_{target}\n" in kernel.inspect(*there).asm
