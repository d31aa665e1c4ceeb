"""Activation, deactivation and lists in kernels: what a loop sees, and where Taichi goes wrong."""

import json
from pathlib import Path

import numpy as np
import pytest

import plait as pt
from plait import vector
from tests.storage.model import tree_of

MASKED = pt.root.pointer("ij", 5).bitmasked("ij", 8)
BLOCKS = pt.root.pointer("ij", 5).dense("ij", 8)
LISTS = pt.root.dense("i", 40).dynamic("j", 40)
TREES = {"masked": MASKED, "blocks": BLOCKS, "lists": LISTS}


def cells(x):
    return set(zip(*(axis.tolist() for axis in x.active()), strict=True))


@pt.kernel
def visit(x, seen):
    for p in x:
        seen[p] += 1


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_a_whole_array_is_stored_and_every_cell_visited(tree):
    x, seen, values = tree.place(np.int32), np.zeros((40, 40), np.int32), np.arange(1600).reshape(40, 40)
    x[...] = values
    visit(x, seen)
    assert (seen == 1).all()
    np.testing.assert_array_equal(x.to_numpy(), values)


@pt.kernel
def replay(x, rows, closable, seen):
    for n in range(len(rows)):
        p = tuple([rows[n, 2 + k] for k in range(x.ndim)])
        if rows[n, 0] == 0:
            x[p] = rows[n, 1]
        for level in closable:
            if rows[n, 0] == 1 and rows[n, 1] == level:
                x.activate(p, level)
            if rows[n, 0] == 2 and rows[n, 1] == level:
                x.deactivate(p, level)
    for q in x:
        seen[q] = x[q] + 1


RECORDED = [json.loads(line) for line in (Path(__file__).parents[1] / "data" / "tree_cases.jsonl").open()]


@pytest.mark.parametrize("case", [case for case in RECORDED if case["source"] == "model"][::3])
def test_recorded_cases_in_a_kernel(case):
    verbs = ["write", "activate", "deactivate"]
    rows = np.array([[0, b, *a] if verb == "write" else [verbs.index(verb), a, *b] for verb, a, b in case["ops"]])
    x, seen = tree_of(case["tree"]).place(np.int32), np.zeros(case["shape"], np.int32)
    replay(x, rows, tuple(n for n, level in enumerate(case["tree"]) if level[0] != "dense"), seen)
    assert np.argwhere(seen).tolist() == case["visited"]
    assert (seen[seen != 0] - 1).tolist() == case["values"]


def test_a_write_after_a_deactivation_in_one_kernel(target):
    @pt.kernel
    def steps(x):
        x[5] = 7
        x.deactivate(5)
        gone = x[5]
        x[6] = 8
        return gone

    x = pt.root.pointer("i", 4).dense("i", 8).place(np.int32)
    assert steps(x) == 0
    assert x[0:8].tolist() == [0, 0, 0, 0, 0, 0, 8, 0]


@pytest.mark.parametrize("how", ["clear", "deactivate"])
def test_a_cleared_cell_starts_from_the_background(how):
    @pt.kernel
    def bump(x):
        x[3] += 1

    x = pt.root.bitmasked("i", 8).place(np.int32)
    x[3:5] = 7
    x.clear() if how == "clear" else x.deactivate(3)
    bump(x)
    assert x[3] == 1


def test_activating_under_an_inactive_pointer_activates_nothing_else(target):
    @pt.kernel
    def wake(x):
        x.activate((9, 17))

    x = MASKED.place(np.int32)
    wake(x)
    assert cells(x) == {(9, 17)}


def test_the_eleventh_append_raises(target):
    @pt.kernel
    def push(x, count):
        for n in pt.grid(count):
            x.append(1, n)

    x = pt.root.dense("i", 2).dynamic("j", 10).place(np.int64)
    push(x, 10)
    assert sorted(x[1, :]) == list(range(10))
    with pytest.raises(IndexError, match="limit of 10"):
        push(x, 1)
    with pytest.raises(IndexError, match="limit of 10"):
        x.append(1, 0)
    x.clear()
    with pytest.raises(IndexError, match=r"(?s)`x`.*x\.append\(1, n\)"):
        push(x, 100)
    assert x.length(1) == len(x.active()[0]) == 10


@pt.kernel
def creep(x):
    count = 0
    for i, j in x:
        x[i, j + 1] = 1
        count += 1
    return count


@pt.kernel
def creep_inside(x, counts):
    for n in counts:
        count = 0
        for i, j in x:
            x[i, j + 1] = 1
            count += 1
        counts[n] = count


@pytest.mark.parametrize("tree", [MASKED, LISTS], ids=["masked", "lists"])
def test_a_loop_visits_the_cells_that_were_active_when_it_began(target, tree):
    x, counts = tree.place(np.int32), np.zeros(1, np.int64)
    x[3, 0:5] = 1
    assert [creep(x) for _ in range(30)] == list(range(5, 35))
    if target.endswith("gpu") and tree is MASKED:
        with pytest.raises(pt.CompileError, match="on a GPU, a loop over `x` cannot be in a parallel loop"):
            creep_inside(x, counts)
        return
    creep_inside(x, counts)
    assert counts[0] == 35
    assert cells(x) == {(3, j) for j in range(36)}


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_a_loops_deactivations_take_effect_when_it_ends(target, tree):
    @pt.kernel
    def drain(x):
        total = 0
        for i, j in x:
            x.deactivate((i, j))
            x.deactivate((i + 20, j))
            x[i + 20, j] = 5
            total += x[i, j] + x.is_active((i, j))
        return total, x[0, 0]

    x = tree.place(np.int64)
    empty = x.nbytes
    x[0:16, :] = 2
    assert drain(x) == (16 * 40 * 3, 0)
    assert not cells(x)
    assert x.nbytes <= empty + 200


def test_a_failed_loop_leaves_no_deactivation_behind():
    @pt.kernel
    def drop(x, rows):
        for n in pt.grid(len(rows)):
            x.deactivate((rows[n], 0), 0)

    x = BLOCKS.place(np.int32)
    x[...] = 1
    with pytest.raises(IndexError, match=r"x\[40, 0\] is out of bounds"):
        drop(x, np.array([0] * 100 + [40]))
    x[...] = 1
    drop(x, np.array([8]))
    assert len(cells(x)) == 1600 - 64
    drop(x, np.array([0]))
    assert len(cells(x)) == 1600 - 128


@pt.kernel
def ask(x, points, answers):
    for n in pt.grid(len(points)):
        answers[n] = x.is_active(points[n]), x.is_active(points[n], 0)


@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
@pytest.mark.parametrize("tree", [MASKED, pt.root.pointer("j", 40).dynamic("i", 40)], ids=["masked", "lists"])
def test_is_active_follows_the_boundary(tree, boundary):
    x = tree.place(np.int8, origin=(-3, 7), shape=(37, 38), boundary=boundary)
    rng = np.random.default_rng(0)
    x[rng.integers(-3, 34, 60), rng.integers(7, 45, 60)] = 1
    points, answers = rng.integers(-50, 90, (3000, 2)), np.zeros((3000, 2), bool)
    ask(x, points, answers)
    for column, level in enumerate((None, 0)):
        inside = x.is_active(tuple(np.indices(x.shape) + np.reshape(x.origin, (2, 1, 1))), level)
        padded = np.pad(inside, 100, {"clamp": "edge"}.get(boundary, boundary))
        np.testing.assert_array_equal(answers[:, column], padded[tuple((points - x.origin + 100).T)])


def test_lists_of_vectors_in_a_neighbour_search(target):
    @pt.kernel
    def count_close(points, bins):
        for n in pt.grid(len(points)):
            bins.append((points[n] * 8).astype(np.int32), points[n])
        pairs = 0
        for i, j, k in bins:
            for a, b in pt.grid(range(i - 1, i + 2), range(j - 1, j + 2)):
                for other in range(bins.length((a, b))):
                    pairs += np.linalg.norm(bins[a, b, other] - bins[i, j, k]) < 0.125
        return pairs

    points = np.random.default_rng(1).random((60 if target == "interpreter" else 2500, 2))
    bins = pt.root.pointer("ij", 2).dense("ij", 4).dynamic("k", 1000).place((np.float64, 2), boundary="constant")
    assert count_close(points, bins) == (np.linalg.norm(points[:, None] - points, axis=2) < 0.125).sum()


@pytest.mark.parametrize("tree", [pt.root.bitmasked("ij", 40), LISTS], ids=["masked", "lists"])
def test_the_library_sees_only_active_cells(tree):
    rng = np.random.default_rng(2)
    x, y = tree.place(np.float32, background=9), tree.place(np.float32)
    x[rng.integers(0, 40, 300), rng.integers(0, 40, 300)] = rng.normal(size=300)
    dense = np.full(x.shape, -0.0, np.float32)
    dense[x.active()] = x[x.active()]
    assert pt.sum(x) == pt.sum(dense)
    np.testing.assert_array_equal(pt.sum(x, axis=0), pt.sum(dense, axis=0))
    assert pt.min(x) == x[x.active()].min()
    pt.copy(x, y)
    assert cells(y) == cells(x)
    np.testing.assert_array_equal(y[y.active()], x[x.active()])


@pytest.mark.parametrize("tree", [MASKED, LISTS], ids=["masked", "lists"])
def test_a_scatter_activates_its_cells(tree):
    @pt.kernel
    def tally(x, points):
        for n in pt.grid(len(points)):
            x[points[n]] += 1

    points = np.random.default_rng(3).integers(0, 20, (200_000, 2)) * 2
    x, expected = tree.place(np.int32), np.zeros((40, 40), np.int32)
    tally(x, points)
    np.add.at(expected, tuple(points.T), 1)
    np.testing.assert_array_equal(x.to_numpy(), expected)
    assert len(cells(x)) == (400 if tree is MASKED else 20 * 39)


def test_a_masked_stencil_leaves_inactive_cells_alone_and_has_no_masked_store():
    @pt.kernel
    def blur(x, y):
        for i, j in x:
            y[i, j] = x[i, j - 1] + x[i + 1, j]

    x, y = MASKED.place(np.int32, np.int32, background=3, boundary="constant")
    x[np.random.default_rng(4).random((40, 40)) < 0.3] = 10
    blur(x, y)
    padded = np.pad(x.to_numpy(), 1, constant_values=3)
    np.testing.assert_array_equal(y.to_numpy(), np.where(x.to_numpy() == 10, padded[1:-1, :-2] + padded[2:, 1:-1], 3))
    assert "vblendvps" in blur.inspect(x, y, target="x86-64-v3").asm


def test_a_view_at_another_origin_activates_what_it_writes():
    @pt.kernel
    def shift(x, view):
        for p in x:
            view[p] = 1

    x = pt.root.pointer("i", 4).dense("i", 8).place(np.int32)
    x[0] = 0
    shift(x, pt.asfield(x, origin=-16))
    assert x.to_numpy().tolist() == [0] * 16 + [1] * 8 + [0] * 8


def test_a_domain_of_a_million_cells_a_side():
    @pt.kernel
    def mirror(x):
        for p in x:
            x[-1 - p] = x[p]
            x.deactivate(p)

    tree = pt.root.pointer("ijk", 32).pointer("ijk", 64).pointer("ijk", 64).bitmasked("ijk", 8)
    x = tree.place(np.int16, origin=-(2**19))
    x[-(2**19), 5, 2**19 - 1] = 4
    mirror(x)
    assert cells(x) == {(2**19 - 1, -6, -(2**19))}
    assert x[x.active()] == 4


def test_a_dense_field_is_active_everywhere(target):
    @pt.kernel
    def probe(x, i):
        x.activate(0)
        return x.is_active(i)

    assert probe(np.zeros(3), 2)
    assert not probe(pt.asfield(np.zeros(3), boundary="constant"), 3)
    with pytest.raises(IndexError, match=r"x\[3\] is out of bounds"):
        probe(np.zeros(3), 3)


def test_the_mlir_names_each_operation():
    @pt.kernel
    def everything(x):
        for i in pt.grid(3):
            x.activate((i, x.append(i, x.length(i))))
            if x.is_active((i, 0), 0):
                x.deactivate((i, 0))

    text = everything.inspect(LISTS.place(np.int64)).mlir
    for name in ("append.leaf", "length.leaf", "activate.leaf", "is_active.level0", "deactivate.leaf"):
        assert text.count(f"@x.0.{name}(") == 2


def test_a_level_may_be_computed_at_run_time(target):
    @pt.kernel
    def depths(x, levels, out):
        for i in levels:
            x.activate(32 * i, levels[i])
        for i in levels:
            for level in range(3):
                out[i] += x.is_active(32 * i, level)
        x.deactivate(0, levels[0])

    x, out = pt.root.pointer("i", 4).dense("i", 4).bitmasked("i", 8).place(np.int32), np.zeros(4, int)
    depths(x, np.array([2, 0, 2, 1]), out)
    assert (out.tolist(), x.active()[0].tolist()) == ([3, 2, 3, 2], [64])
    with pytest.raises(ValueError, match=r"x.deactivate\(\) cannot take level 1; give one of: 0, 2"):
        depths(x, np.array([1, 0, 2, 1]), out)


MISUSES = {
    "x.deactivate((0, 0), 1)": (ValueError, "level 1 is dense"),
    "x.is_active((0, 0), 2)": (ValueError, "no level 2"),
    "x.activate((0, 0), -1)": (ValueError, "no level -1"),
    "x.length(0)": (TypeError, "no lists"),
    "x.append(0, 1)": (TypeError, "no lists"),
    "dense.deactivate((0, 0))": (ValueError, "always active"),
    "lists.append((0, 0), 1)": (IndexError, "prefix"),
    "x.activate(0)": (IndexError, "coordinate"),
}


@pytest.mark.parametrize("call", MISUSES)
def test_misuse_is_explained_in_python_and_in_a_kernel(program, call):
    error, words = MISUSES[call]
    module = program(f"def run(x, lists, dense):\n    {call}\nkernel = pt.kernel(run)")
    fields = BLOCKS.place(np.int32), LISTS.place(np.int32), pt.field((2, 2))
    with pytest.raises(error, match=words):
        module.run(*fields)
    with pytest.raises(pt.CompileError, match=words):
        module.kernel(*fields)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (pt.root.bitmasked, "masks a dense level"),
        (pt.root.pointer("i", 2).bitmasked, "masks a dense level"),
        (lambda: pt.root.bitmasked("i"), "sizes must be integers"),
        (lambda: LISTS.dense("k", 2), "last level"),
        (lambda: pt.root.dense("i", 2).dynamic("i", 2), "no other level"),
        (lambda: pt.root.dynamic("ij", 2), "one axis"),
        (lambda: MASKED.layout, "no layout"),
    ],
)
def test_impossible_trees(build, words):
    with pytest.raises(pt.LayoutError, match=words):
        build()


@pytest.mark.parametrize("boundary", ["error", "wrap"])
@pytest.mark.parametrize("tree", [pt.root.pointer("ij", 8).bitmasked("ji", 5), LISTS], ids=["masked", "lists"])
@pytest.mark.parametrize("reach", [1, 2, 9])
def test_dilating_a_trimmed_field(tree, boundary, reach):
    x = tree.place(np.int8, shape=(37, 33), boundary=boundary)
    x[[0, 36, 20, 4], [1, 32, 15, 5]] = 1
    padded = np.pad(x.is_active(tuple(np.indices(x.shape))), reach, "wrap" if boundary == "wrap" else "constant")
    expected = np.lib.stride_tricks.sliding_window_view(padded, (2 * reach + 1,) * 2).any(axis=(2, 3))
    if tree is LISTS:
        expected = np.logical_or.accumulate(expected[:, ::-1], axis=1)[:, ::-1]
    x.dilate(reach)
    np.testing.assert_array_equal(np.transpose(x.active()), np.argwhere(expected))


def test_a_lone_list_and_a_counter_give_each_iteration_its_own_place():
    @pt.kernel
    def compact(values, kept, counter, starts):
        for n in values:
            if values[n] % 3:
                kept.append((), values[n])
                starts[n] = pt.atomic_add(counter, 0, values[n])

    values, kept = np.arange(5000), pt.root.dynamic("i", 10**9).place(np.int64)
    counter, starts = np.zeros(1, np.int64), np.full(5000, -1)
    compact(values, kept, counter, starts)
    assert sorted(kept[0 : kept.length()]) == [n for n in range(5000) if n % 3]
    order = np.argsort(starts)[(starts < 0).sum() :]
    np.testing.assert_array_equal([*starts[order], *counter], [0, *np.cumsum(values[order])])


def test_the_interpreter_visits_a_list_with_a_vast_limit(interpreter):
    x, seen = pt.root.dynamic("i", 2**40).place(np.int8), np.zeros(4, np.int32)
    x[2] = 1
    visit(x, seen)
    assert seen.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("tree", [MASKED, LISTS], ids=["masked", "lists"])
def test_tiles_and_atomics_activate_and_inner_loops_deactivate(target, tree):
    @pt.kernel
    def work(x):
        vector.store(x, (-1, 0), np.ones((3, 4), np.int32))
        for n in pt.grid(50):
            pt.atomic_add(x, (5 + n % 2, 0), 1)
        for _ in pt.grid(2):
            for i, j in x:
                if i in (1, 6):
                    x.deactivate((i, j))

    x = tree.place(np.int32)
    work(x)
    assert cells(x) == {(0, 0), (0, 1), (0, 2), (0, 3), (5, 0)}
    assert x[x.active()].tolist() == [1, 1, 1, 1, 25]


@pytest.mark.parametrize("last", ["dense", "bitmasked", "dynamic"])
def test_ctrl_c_cannot_stop_a_kernel_halfway_through_a_deactivation(last):
    @pt.kernel
    def close(x, i):
        x.deactivate(i if last != "dynamic" else (i, 0))

    x = getattr(pt.root.pointer("i", 4).pointer("i", 4), last)("j" if last == "dynamic" else "i", 2**16).place(np.int32)
    llvm = close.inspect(x, 0, target="native").llvm
    assert "phi" in llvm and "plait_poll" not in llvm
