"""Every pass leaves well-formed IR, and the code is what the passes promise."""

import re

import numpy as np
import pytest

import plait as pt
from plait.ir import Stage
from plait.ir.operations import Load
from plait.ir.verify import Malformed, verify
from tests.passes.watching import verifying, watching

F = np.float32


@pt.kernel
def everything(x, tree, bins, n):
    total, largest = 0, 0
    for i, j in x:
        z, steps = x[i, j], 0
        while z < 4 and steps < n:
            z, steps = z * z + 0.3, steps + 1
        if steps % 3 == 0:
            tree[i, j] = z
        else:
            tree[i, j] = -z
        bins[steps] += 1
        total += z
        largest = max(largest, steps)
    for p in tree:
        total += tree[p]
    return total, largest


def test_every_pass_gives_well_formed_ir():
    seen = []
    tree = pt.field(pt.root.pointer("ij", 4).dense("ij", 8), F)
    with verifying(), watching(lambda function, _: seen.append({op.name for op in function.body.walk()})):
        everything.inspect(np.zeros((20, 20), F), tree, np.zeros(9, np.int32), 8)
    assert {"parallel", "load", "scatter"} <= seen[0]
    assert not {"parallel", "lanes", "load", "store", "scatter"} & seen[-1]


def reverse(function):
    function.body.ops.reverse()


def misspell(function):
    function.body.find(Load)[0].set_attributes({"lable": "x"})


def drop_the_index(function):
    (load,) = function.body.find(Load)
    load.operands = load.operands[:-1]


@pytest.mark.parametrize(
    ("damage", "stage", "complaint"),
    [
        (reverse, Stage.SOURCE, "not defined before it"),
        (misspell, Stage.SOURCE, "has no attribute {'lable'}"),
        (drop_the_index, Stage.SOURCE, "has the wrong types"),
        (lambda function: None, Stage.MACHINE, "`load` is not legal at Stage.MACHINE"),
    ],
)
def test_the_verifier_refuses_malformed_ir(damage, stage, complaint):
    @pt.kernel
    def square(x):
        return x[0] ** 2

    def check(function, _):
        damage(function)
        verify(function, stage)

    with watching(check), pytest.raises(Malformed, match=complaint):
        square.inspect(np.zeros(1, F))


def test_indices_in_lanes_are_32_bits_wide():
    @pt.kernel
    def ramp(x):
        for i in x:
            x[i] = F(i // 3) * F(i)

    x = np.zeros(1001, F)
    ramp(x)
    np.testing.assert_array_equal(x, (np.arange(1001) // 3).astype(F) * np.arange(1001, dtype=F))
    assert "vcvtdq2ps" in (asm := ramp.inspect(x, target="x86-64-v3").asm)
    assert "vcvtsi2ss" not in asm


def test_a_loop_far_from_zero_keeps_its_64_bit_indices():
    @pt.kernel
    def far(x, start):
        for i in pt.grid(range(start, start + x.shape[0])):
            x[i - start] = i * 3 // 7

    x = np.zeros(37, np.int64)
    for start in (2**31 - 20, -(2**31) - 20, 2**40, -(2**61)):
        far(x, start)
        assert x.tolist() == [i * 3 // 7 for i in range(start, start + 37)]
    with pytest.raises(OverflowError, match=r"within ±2\*\*61"):
        far(x, 2**62)


def test_both_branches_share_one_plain_store():
    @pt.kernel
    def threshold(x, y):
        for i in pt.grid(64):
            if x[i] > 100:
                y[i] = 255
            elif x[i] > 50:
                y[i] = x[i]
            else:
                y[i] = 0

    x = np.random.default_rng(0).integers(0, 256, 64, np.uint8)
    y = np.zeros_like(x)
    threshold(x, y)
    np.testing.assert_array_equal(y, np.where(x > 100, 255, np.where(x > 50, x, 0)))
    llvm = threshold.inspect(x, y, target="x86-64-v3").llvm
    assert re.search(r"(%v\d+) = select <32 x i1> .*\n(.*\n){1,12}  store <32 x i8> \1,", llvm)


def test_the_report_names_the_lines_that_run_in_float64():
    @pt.kernel
    def scale(x, step):
        for i in x:
            wide = i * step
            x[i] = x[i] * (step / 2) + wide

    remarks = re.findall(r"  (.*)\n    computes in float64", scale.inspect(np.zeros(9, F), 0.1).report)
    assert remarks == ["wide = i * step"]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_counter_is_carried_in_32_bits_only_where_no_more_is_used(dtype):
    @pt.kernel
    def climb(heights, out):
        for i in heights:
            total, h = 2**32 - 3, heights[i]
            while h > 0:
                total, h = total + 1, h - 1
            out[i] = dtype(total)

    heights, out = np.arange(40, dtype=F), np.zeros(40, dtype)
    climb(heights, out)
    np.testing.assert_array_equal(out, (2**32 - 3 + np.arange(40)).astype(dtype))
    llvm = climb.inspect(heights, out, target="x86-64-v3").llvm
    assert bool(re.search(r"phi <\d+ x i64>", llvm)) == (dtype is np.int64)


def test_a_long_chain_of_elif_compiles(program):
    branches = "".join(f"        elif x[i] == {case}: x[i] = {-case}\n" for case in range(1, 120))
    sim = program(f"@pt.kernel\ndef negate(x):\n    for i in x:\n        if x[i] == 0: pass\n{branches}")
    x = np.arange(130, dtype=np.int32)
    sim.negate(x)
    assert x.tolist() == [-case for case in range(120)] + list(range(120, 130))
