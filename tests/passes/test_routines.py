"""The routines that generated code calls. `tests/storage` checks those of trees against NumPy's."""

import re

import numpy as np
import pytest

import plait as pt
from plait.ir import Stage
from plait.ir.verify import verify
from plait.passes.routines.activation import activator
from plait.passes.routines.listing import lister
from plait.passes.routines.release import doomed_releasers, releaser
from plait.passes.routines.sorting import sorter

TOP = pt.root.pointer("ij", (3, 5)).pointer("i", 2**13)


@pytest.mark.parametrize("tree", [TOP.dense("ij", 3), TOP.bitmasked("ij", 8), TOP.dynamic("k", 100)], ids=str)
def test_routines_are_well_formed(tree):
    type = tree.place((np.float32, 2))._type
    routines = [sorter(), activator(type.block_cells), lister(type.hops, type.block_shape)]
    routines += [releaser(type, gate) for gate in type.gates if gate.is_own]
    for routine in [*routines, *(doomed_releasers(type) if type.gate().test == "mask" else ())]:
        verify(routine, Stage.MACHINE)
        assert routine.body.ops


def test_a_kernel_has_one_activation_routine_which_publishes_and_unlocks_with_release_stores():
    @pt.kernel
    def write(x, y, i):
        x[i, 0], x[0, i], y[i] = 1, 2, 3

    x, y = TOP.dense("ij", 4).place(np.int32), pt.root.pointer("i", 9).place(np.int8)
    listing = write.inspect(x, y, 0, target="aarch64")
    assert len(re.findall(r"define .*@activate", listing.llvm)) == 1
    assert sorted(re.findall(r"stlr\s+([wx])", listing.asm)) == ["w", "x"]
