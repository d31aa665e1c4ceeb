"""`tree.table`, `tree.refine` and the pictures of trees."""

from math import prod
from xml.etree import ElementTree

import numpy as np
import pytest

import plait as pt

EXAMPLE = pt.root.dense("i", 4).bitmasked().dense("i", 8)


def test_the_documented_example():
    assert [(r.kind, r.size, r.num_bits, r.mask, r.acc_offset, r.start) for r in EXAMPLE.table()] == [
        ("root", 1, 0, 0x0, 0, 5),
        ("bitmasked", 4, 2, 0x3, 0, 3),
        ("dense", 8, 3, 0x7, 0, 0),
    ]
    steps = [(row.l, row.addition, row.before, row.after) for row in EXAMPLE.refine(17)]
    assert steps == [(0, 0, 0, 0), (2, 16, 0, 16), (1, 1, 16, 17)]
    assert "((2 >> 0) & 0x3) << 3" in str(EXAMPLE.refine(17))


@pytest.mark.parametrize(
    "tree",
    [
        pt.root.dense("ij", (2, 4)).dense("ji", (2, 8)),
        pt.root.dense("kj", (3, 5)).dense("j", 2).dense("ik", (1, 4)).dense("ij", (2, 3)),
    ],
    ids=str,
)
def test_a_leaf_refines_to_the_cell_at_that_offset(tree):
    for leaf in range(prod(tree.shape)):
        assert tree.layout(*(tree.refine(leaf, axis)[-1].after for axis in "ijk"[: len(tree.shape)])) == leaf


def test_the_bit_columns_give_each_addition():
    tree = pt.root.pointer("ijk", (2, 4, 8)).bitmasked("ki", (4, 2)).dynamic("l", 4)
    for axis in "ijkl":
        for leaf in range(0, prod(tree.shape), 7):
            for row, step in zip(tree.table(axis), tree.refine(leaf, axis), strict=True):
                assert (step.l >> row.acc_offset & row.mask) << row.start == step.addition


def test_a_size_that_is_no_power_of_two_has_no_bits():
    _, outer, inner = pt.root.pointer("i", 4).dense("i", 3).table()
    assert (outer.num_bits, outer.start) == (2, None)
    assert inner[2:] == (None,) * 4


def test_bad_questions():
    with pytest.raises(IndexError, match="0 to 31"):
        EXAMPLE.refine(32)
    with pytest.raises(pt.LayoutError, match="no axis 'j'"):
        EXAMPLE.table("j")


@pytest.mark.parametrize("axes", ["i", "ij", "ijk"])
def test_a_notebook_shows_each_active_block(axes):
    def squares(x):
        return sum("opacity" in element.attrib for element in ElementTree.fromstring(x._repr_svg_()))

    x = pt.root.pointer(axes, 64).pointer(axes, 64).bitmasked(axes, 4).place(np.int8, origin=-99)
    assert squares(x) == 0
    x[(np.array([-99, 0, 1, 2, 20, 9000]),) * len(axes)] = 1
    assert squares(x) == 3
    x.deactivate((9000,) * len(axes))
    assert squares(x) == 4
    assert pt.field(3)._repr_svg_() is None
