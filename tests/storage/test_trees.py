"""Sparse trees against a model made of sets and arrays, and against Taichi's recorded answers."""

import json
import pickle
from math import prod
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait as pt
from plait.storage import Header, Word
from tests.storage import strategies as some
from tests.storage.strategies import assert_same, header_word, numbered, peek, read_as_compiled, seeded, tree_of


class Model:
    """The nodes that exist, as (level, position // the cells under one child of that level)."""

    def __init__(self, levels, shape):
        letters = sorted({letter for _, axes, _ in levels for letter in axes})
        self.shape = shape
        self.spans = {
            n: [prod(sizes[axes.index(a)] for _, axes, sizes in levels[n + 1 :] if a in axes) for a in letters]
            for n, (kind, _, _) in enumerate(levels)
            if kind == "pointer"
        }
        self.nodes = set()

    def path(self, p, level):
        spans = [(n, span) for n, span in self.spans.items() if level is None or n <= level]
        return {(n, *(i // side for i, side in zip(p, span, strict=True))) for n, span in spans}

    def activate(self, p, level=None):
        self.nodes |= self.path(p, level)

    def is_active(self, p, level=None):
        return self.path(p, level) <= self.nodes

    def mask(self):
        return np.array([self.is_active(p) for p in np.ndindex(self.shape)]).reshape(self.shape)

    def dilate(self, cells, wrap):
        mask = self.mask()
        for axis, extent in enumerate(self.shape):
            distance = abs(np.subtract.outer(range(extent), range(extent)))
            near = (np.minimum(distance, extent - distance) if wrap else distance) <= cells
            mask = np.moveaxis(np.moveaxis(mask, axis, -1) @ near, -1, axis)
        for p in np.argwhere(mask).tolist():
            self.activate(p)


@seeded(200)
@given(st.data(), some.level_lists(limit=400), some.dtypes, some.cells, st.booleans())
def test_operations_match_the_model(data, levels, dtype, cell, wrap):
    tree = tree_of(levels)
    shape = data.draw(st.tuples(*(st.sampled_from([n, n, max(n - 2, 1)]) for n in tree.shape)))
    origin = data.draw(some.origins(len(shape)))
    background = data.draw(st.integers(0, 1))
    boundary = "wrap" if wrap else "error"
    x, y = tree.place((dtype, cell), "i2", shape=shape, origin=origin, background=background, boundary=boundary)
    model, values = Model(levels, shape), np.full(shape + cell, background, dtype)
    points = st.tuples(*(st.integers(0, n - 1) for n in shape))
    any_level = st.none() | st.integers(0, len(levels) - 1)

    actions = ["write", "write", "scatter", "box", "activate", "dilate", "dilate", "fill", "clear", "pickle"]
    for action in data.draw(st.lists(st.sampled_from(actions), min_size=1, max_size=6)):
        p, q = data.draw(points), data.draw(points)
        if action == "write":
            x[tuple(np.add(p, origin))] = values[p] = numbered(cell, dtype)
            model.activate(p)
        elif action == "scatter":
            x[tuple(np.add([p, q], origin).T)] = values[tuple(np.array([p, q]).T)] = numbered((2, *cell), dtype)
            model.activate(p)
            model.activate(q)
        elif action == "box":
            step = data.draw(st.sampled_from([1, 1, 2, 3]))
            box = tuple(slice(min(a, b), max(a, b) + 1, step) for a, b in zip(p, q, strict=True))
            shifted = tuple(slice(s.start + low, s.stop + low, step) for s, low in zip(box, origin, strict=True))
            x[shifted] = values[box] = numbered(values[box].shape, dtype)
            for cells in np.moveaxis(np.indices(shape), 0, -1)[box].reshape(-1, len(shape)).tolist():
                model.activate(cells)
        elif action == "activate":
            level = data.draw(any_level)
            y.activate(np.add(p, origin), level)
            model.activate(p, level)
        elif action == "dilate":
            cells = data.draw(st.sampled_from([0, 1, 1, 2, 5, 10**20]))
            y.dilate(cells)
            model.dilate(cells, wrap)
        elif action == "fill":
            x.fill(numbered(cell, dtype))
            values[model.mask()] = numbered(cell, dtype)
        elif action == "clear":
            y.clear()
            model.nodes.clear()
            values[...] = background
        else:
            x, y = pickle.loads(pickle.dumps((x, y)))
        level = data.draw(any_level)
        assert x.is_active(np.add(q, origin), level) is model.is_active(q, level)

    mask = model.mask()
    assert_same(x.to_numpy(), values)
    assert_same(read_as_compiled(x), values)
    assert_same(y.to_numpy(), np.full(shape, background, np.int16))
    assert_same(x.active(), (np.argwhere(mask) + origin).T)
    assert_same(x[y.active()], values[mask])
    assert_same(y.is_active(np.ix_(*(range(low, low + n) for low, n in zip(origin, shape, strict=True)))), mask)
    for hop, level in enumerate(model.spans):
        assert header_word(x, Header.USED.of(hop)) == 1 + sum(node[0] == level for node in model.nodes)


def recorded_cases():
    lines = (Path(__file__).parents[1] / "data" / "tree_cases.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


@pytest.mark.parametrize("case", recorded_cases())
def test_recorded_cases(case):
    x = tree_of(case["tree"]).place(np.int32)
    for action, first, second in case["ops"]:
        if action == "write":
            x[tuple(first)] = second
        else:
            getattr(x, action)(second, first)
    assert list(x.shape) == case["shape"]
    assert np.transpose(x.active()).tolist() == case["visited"]
    assert x[x.active()].tolist() == case["values"]


@seeded(50)
@given(some.level_lists(limit=200))
def test_a_dense_tree_is_its_layout(levels):
    tree = tree_of([["dense", axes, sizes] for _, axes, sizes in levels])
    letters = sorted({letter for _, axes, _ in levels for letter in axes})
    digits = [pair for _, axes, sizes in levels for pair in zip(axes, sizes, strict=True)]
    for offset, children in enumerate(np.ndindex(*(size for _, size in digits))):
        p = dict.fromkeys(letters, 0)
        for (letter, size), child in zip(digits, children, strict=True):
            p[letter] = p[letter] * size + child
        assert tree.layout(tuple(p.values())) == offset
    assert pt.field(tree).layout == tree.layout


def test_trees_are_values():
    tree = pt.root.dense("ij", 64).dense("ij", 8)
    assert str(tree.layout) == "((8,64),(8,64)):((8,4096),(1,64))"
    assert {tree} == {pickle.loads(pickle.dumps(pt.root.dense("ij", (64, 64)).dense("ij", np.int8(8))))}
    assert repr(pt.root.pointer("ki", (2, 3)).dense("k", 4)) == 'root.pointer("ki", (2, 3)).dense("k", 4)'
    assert pt.root.pointer("ki", (2, 3)).dense("k", 4).shape == (3, 8)


def test_two_calls_share_nothing():
    tree = pt.root.pointer("i", 4).dense("i", 4)
    x, y = tree.place("f4"), pt.field(tree)
    x[5] = 1
    assert (x.is_active(4), y.is_active(4), y.layout) == (True, False, tree)


def test_reading_and_empty_writes_activate_nothing():
    x = pt.root.pointer("ij", 4).dense("ij", 4).place("f4", boundary="clamp")
    assert not (x[3, 3] or x[...].any() or x[[1, 99], [2, 3]].any())
    x[3:3], x[[], 2], x[[1], 0:0] = 1, 1, 1
    assert len(x.active()[0]) == 0


@pytest.mark.parametrize(("boundary", "answers"), [("constant", [0, 0]), ("clamp", [1, 0]), ("wrap", [0, 1])])
def test_is_active_follows_the_boundary(boundary, answers):
    x = pt.root.pointer("i", 4).dense("i", 2).place("f4", boundary=boundary)
    x[0] = 1
    assert [x.is_active(-1), x.is_active(8)] == answers


def test_a_trimmed_view_fills_only_its_own_cells():
    x = pt.root.pointer("i", 4).dense("i", 4).place(("i4", 2))
    x[2], x[5], x[13] = 1, 1, 1
    view = pt.asfield(x, shape=6, origin=10)
    view.fill((7, 8))
    assert view.active()[0].tolist() == list(range(10, 16))
    assert x.to_numpy()[:, 1].tolist() == [8] * 6 + [0] * 7 + [1, 0, 0]


@pytest.mark.parametrize("key", [np.s_[...], np.s_[::-1, 3:600:2, 1], np.s_[590:3:-3, :, ::-1]])
def test_a_large_box_that_is_mostly_empty(key):
    x = pt.root.pointer("ij", 128).dense("ji", 5).place(("i2", 2), shape=(603, 604), background=(1, 2))
    model = np.tile(np.int16([1, 2]), (603, 604, 1))
    at = (*np.random.default_rng(0).integers(0, 603, (2, 200)),)
    x[at] = model[at] = numbered((200, 2), np.int16)
    x[602, 603] = model[602, 603] = 9
    assert_same(x[key], model[key])


def test_a_million_cells_a_side():
    tree = pt.root.pointer("ijk", 32).pointer("ijk", 16).pointer("ijk", 16).pointer("ijk", 16).dense("ijk", 8)
    x = tree.place("f4", origin=-(2**19))
    points = np.random.default_rng(0).integers(-(2**19), 2**19, (100, 3))
    x[tuple(points.T)] = np.arange(100)
    x.dilate()
    assert x.shape == (2**20,) * 3
    assert_same(x[tuple(points.T)], np.arange(100, dtype=np.float32))
    assert len(x.active()[0]) == 100 * 27 * 512
    assert x.nbytes < 20e6
    with pytest.raises(MemoryError, match="activate fewer cells"):
        x[...] = 1
    with pytest.raises(MemoryError, match="activate fewer cells"):
        x.dilate(10**5)
    assert x[x.active()].sum() == sum(range(100))


def test_a_batch_of_blocks_lies_in_coordinate_order():
    x = pt.root.pointer("ij", 8).dense("ij", 2).place("f4")
    points = [(14, 2), (0, 6), (3, 3), (0, 0)]
    x[tuple(np.transpose(points))] = 1
    addresses = [some.address_as_compiled(x, p) for p in sorted(points)]
    assert addresses == sorted(addresses)


def test_the_header_is_what_compiled_code_needs():
    x, y, z = pt.root.pointer("i", 4).dense("i", 8).place("f4", "i1", ("f8", 2), background=-0.0)
    fills = peek(header_word(x, Header.FILLS), np.int64, 7)
    assert fills.tolist() == [x._words[Word.DATA], 32, 4, z._words[Word.DATA], 128, 8, 0]
    assert [header_word(y, word) for word in (Header.LOCK, Header.USED, Header.CAPACITY)] == [0, 1, 5]
    for change in (lambda: x.activate(3), x.dilate, x.clear):
        x._nodes.header[Header.LISTED] = 0
        change()
        assert header_word(x, Header.LISTED) == -1
    assert not peek(z._words[Word.DATA] + 128, np.uint8, 4 * 128).any()


def test_python_sees_what_compiled_code_activates():
    x = pt.root.pointer("i", 4).dense("i", 2).place("i4")
    x[0] = 1
    x._nodes._tables[0].flat[3] = 2
    x._nodes.header[Header.USED] = 3
    x[6], x[2] = 2, 3
    assert x.to_numpy().tolist() == [1, 0, 3, 0, 0, 0, 2, 0]
    assert header_word(x, Header.USED) == 4
