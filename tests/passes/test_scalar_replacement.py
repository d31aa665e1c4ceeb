"""An iteration's own cells stay in registers, and nobody can tell."""

import numpy as np
import pytest

import plait as pt
from plait.ir.operations import Access, For, Store
from tests.passes.watching import interior_of

ROWS = 45


def accumulated(i, x, y, z):
    for j in range(len(x)):
        if x[j, 0] > x[i, 1]:
            for d in range(3):
                y[i, d] += x[j, d] - x[i, d]


def by_component(i, x, y, z):
    for d in range(3):
        y[i, d] += x[i, d]
        z[i, d] += y[i, d] * 2


def bounced(i, x, y, z):
    for d in range(3):
        y[i, d] -= x[i, d]
        if y[i, d] < 0:
            y[i, d] = 0
            z[i, d] *= -1
        if z[i, d] > 5:
            z[i, d] -= 1


def written_first(i, x, y, z):
    y[i, 0] = 1
    z[i, 0] = x[i, 0]
    y[i, 0] += z[i, 0]
    y[i, 2] = y[i, 0] + y[i, 1]


def seldom(i, x, y, z):
    for j in range(x[i, 0] % 3):
        y[i, 0] = j
        if x[i, 1] > 4:
            y[i, 1] = y[i, 0] + x[j, 2]


def unknown_column(i, x, y, z):
    y[i, 1] += 1
    y[i, x[i, 0] % 3] *= 2
    y[i, 1] += 3


def in_a_search(i, x, y, z):
    y[i, 0] += 1
    while y[i, 0] < 20:
        y[i, 0] *= 2
    z[i, 0] = y[i, 0]


def either_way(i, x, y, z):
    for d in range(len(x) // 15):
        if x[i, d] > 4:
            y[i, d] = z[i, 0]
        else:
            y[i, d] = -1


def read_at_two_depths(i, x, y, z):
    for j in range(len(x)):
        y[i, 0] += x[i, 0] * j
    if z[i, 0] > 4:
        for j in range(len(x)):
            for k in range(len(x)):
                y[i, 1] += x[i, 0] + x[j, 1] * k
    for j in range(len(x)):
        y[i, 2] += x[i, 0] + j


def in_two_loops(i, x, y, z):
    for d in range(len(x) // 15):
        y[i, d] += 1
    for d in range(len(x) // 15):
        y[i, d] *= y[i, 0]


STEPS = [
    either_way,
    read_at_two_depths,
    in_two_loops,
    accumulated,
    by_component,
    bounced,
    written_first,
    seldom,
    unknown_column,
    in_a_search,
]


@pt.kernel
def each(step, x, y, z):
    for i in pt.grid(len(x)):
        step(i, x, y, z)


def arrays():
    return list(np.random.default_rng(0).integers(0, 9, (3, ROWS, 3), np.int32))


@pytest.mark.parametrize("step", STEPS)
def test_the_result_is_that_of_python(step):
    got, expected = arrays(), arrays()
    each(step, *got)
    for i in range(ROWS):
        step(i, *expected)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("step", [by_component, bounced, written_first])
@pytest.mark.parametrize("twins", [(0, 1), (1, 2)])
def test_so_it_is_if_two_arguments_are_views_of_one_array(step, twins):
    got, expected = arrays(), arrays()
    for each_side in got, expected:
        each_side[twins[1]] = each_side[twins[0]][:]
    each(step, *got)
    for i in range(ROWS):
        step(i, *expected)
    np.testing.assert_array_equal(got, expected)


def test_a_cell_that_is_not_stored_to_is_not_written_back():
    @pt.kernel
    def flag(x, found):
        for i in x:
            for k in range(x[i]):
                if k == 7:
                    found[0] = 1

    for place in range(0, 99, 7):
        x, found = np.full(99, 3), np.zeros(1, int)
        x[place] = 9
        flag(x, found)
        assert found[0] == 1


def test_both_branches_share_a_store_in_an_inner_loop():
    assert len(interior_of(each, either_way, *arrays()).find(Store)) == 1


def test_both_branches_share_a_store_to_a_tree():
    @pt.kernel
    def signs(x, tree):
        for i, j in x:
            if x[i, j] > 4:
                tree[i, j] = 1
            else:
                tree[i, j] = -1

    x, tree = np.arange(32 * 32).reshape(32, 32) % 9, pt.field(pt.root.pointer("ij", 2).dense("ij", 16), np.int32)
    signs(x, tree)
    np.testing.assert_array_equal(tree.to_numpy(), np.where(x > 4, 1, -1))
    assert len(interior_of(signs, x, tree).find(Store)) == 1


def test_a_load_leaves_only_the_loops_that_do_not_move_it():
    innermost = [loop for loop in interior_of(each, read_at_two_depths, *arrays()).find(For) if not loop.body.find(For)]
    assert [loop.body.find(Access) for loop in innermost] == [[]] * 3


def test_a_loop_over_neighbours_touches_only_theirs():
    (loop,) = (op for op in interior_of(each, accumulated, *arrays()).ops if op.name == "for")
    accesses = [op for op in loop.regions[0].walk() if op.name in ("load", "store")]
    assert {op.index[0] for op in accesses} == {loop.regions[0].args[0]}


@pytest.mark.parametrize("step", [by_component, bounced])
def test_the_components_of_a_row_are_stored_once_and_together(step):
    stores = [op for op in interior_of(each, step, *arrays()).walk() if op.name == "store"]
    assert [op.label for op in stores][:3] == ["y"] * 3
    assert len(stores) == 6
