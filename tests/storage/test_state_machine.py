"""Random trees and operations, from Python and from kernels, against a dictionary."""

import os
import pickle
from math import prod

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import plait as pt
from tests.storage.model import Model, tree_of

WRITE, ACTIVATE, DEACTIVATE, APPEND = range(4)
BACKGROUND = -7
SCALE = int(os.environ.get("PLAIT_FUZZ_SCALE", "1"))


@st.composite
def levels(draw):
    letters = draw(st.sampled_from(["i", "ij", "ij", "ijk", "ikln"]))
    has_list = draw(st.sampled_from([False, False, True]))
    axis = draw(st.sampled_from(letters)) if has_list else ""
    others, found, room = letters.replace(axis, ""), [], 200 if has_list else 1500
    for _ in range(draw(st.integers(not has_list, 4)) if others else 0):
        axes = "".join(draw(st.lists(st.sampled_from(others), min_size=1, unique=True)))
        sizes = [draw(st.sampled_from([2, 3, 1, 4, 5, 8])) for _ in axes]
        if prod(sizes) <= room or not found:
            found.append((draw(st.sampled_from(["pointer", "bitmasked", "dense"])), axes, sizes))
            room //= prod(sizes)
    if has_list:
        found.append(("dynamic", axis, [draw(st.sampled_from([5, 1, 33, 70]))]))
    elif all(kind == "dense" for kind, _, _ in found):
        found[-1] = ("bitmasked", *found[-1][1:])
    return found


def act(x, verb, level, p, value, closable, axis):
    if verb == WRITE:
        x[p] = value
    for n, can_close in enumerate(closable):
        if verb == ACTIVATE and level == n:
            x.activate(p, n)
        if can_close and verb == DEACTIVATE and level == n:
            x.deactivate(p, n)
    if axis is not None and verb == APPEND:
        x.append(tuple([p[k] for k in range(x.ndim) if k != axis]), value)


@pt.kernel
def in_turn(x, rows, closable, axis):
    for n in range(rows.shape[0]):
        act(x, rows[n, 0], rows[n, 1], tuple([rows[n, 3 + k] for k in range(x.ndim)]), rows[n, 2], closable, axis)


@pt.kernel
def at_once(x, rows, closable, axis):
    for n in pt.grid(rows.shape[0]):
        act(x, rows[n, 0], rows[n, 1], tuple([rows[n, 3 + k] for k in range(x.ndim)]), rows[n, 2], closable, axis)


@pt.kernel
def survey(x, seen, gates, levels):
    total = 0
    for p in x:
        seen[p - np.array(x.origin)] += 1
        total += x[p]
    for p in pt.grid(seen.shape):
        for level in levels:
            gates[p, level] = x.is_active(p + np.array(x.origin), level)
    return total


def as_tuple(p):
    return tuple(map(int, p))


class FromPython(RuleBasedStateMachine):
    """`y` is a sibling of `x` with vector cells, which no kernel is given."""

    @initialize(levels=levels(), low=st.sampled_from([0, -5]))
    def place(self, levels, low):
        self.model, self.low, self.marked = Model(levels), low, set()
        self.x, self.y = tree_of(levels).place(np.int64, (np.int16, 2), origin=low, background=BACKGROUND)

    def draw_rows(self, data):
        model, rows = self.model, []
        near = st.tuples(*[st.integers(0, extent - 1) for extent in model.shape])
        cells = near | st.sampled_from(sorted(model.nodes.values())) if model.nodes else near
        for _ in range(data.draw(st.integers(1, 12))):
            verb = data.draw(st.sampled_from([WRITE, ACTIVATE, DEACTIVATE, *[APPEND] * (model.axis is not None)]))
            level = data.draw(st.sampled_from(model.sparse if verb == DEACTIVATE else range(len(model.kinds))))
            rows.append((verb, level, data.draw(st.integers(1, 99)), data.draw(cells)))
        return rows

    def follow(self, verb, level, value, p):
        """Whether the operation is possible."""
        model = self.model
        if verb == APPEND:
            if (length := model.length(p)) == model.shape[model.axis]:
                return False
            p = model.along(p, length)
        if verb == DEACTIVATE:
            model.deactivate(p, level)
            self.marked = {q for q in self.marked if model.is_active(q, model.sparse[-1])}
        elif verb == ACTIVATE:
            model.activate(p, level)
        else:
            model.write(p, value)
        return True

    def run(self, runner, rows):
        table = np.array([(*row[:3], *np.add(row[3], self.low)) for row in rows], np.int64).reshape(-1, 3 + self.x.ndim)
        runner(self.x, table, tuple(kind != "dense" for kind in self.model.kinds), self.model.axis)

    @rule(data=st.data())
    def one_by_one(self, data):
        self.run(in_turn.__wrapped__, [row for row in self.draw_rows(data) if self.follow(*row)])

    @rule(data=st.data())
    def by_index_arrays(self, data):
        rows = self.draw_rows(data)
        verb, level, value, _ = rows[0]
        verb = WRITE if verb == APPEND else verb
        for *_, p in rows:
            self.follow(verb, level, value, p)
        index = tuple(np.add([p for *_, p in rows], self.low).T)
        if verb == WRITE:
            self.x[index] = value
        else:
            (self.y.activate if verb == ACTIVATE else self.y.deactivate)(index, level)

    @rule()
    def fill_the_sibling(self):
        self.y.fill((1, 2))
        self.marked = set(self.model.cells())

    @rule()
    def transport(self):
        self.x, self.y = pickle.loads(pickle.dumps((self.x, self.y)))

    @precondition(lambda self: self.model.nodes)
    @rule(cells=st.sampled_from([1, 2, 9]))
    def dilate(self, cells):
        self.x.dilate(cells)
        grown = np.zeros(self.model.shape, bool)
        for p in self.model.cells():
            grown[tuple(slice(max(i - cells, 0), i + cells + 1) for i in p)] = True
        for p in np.argwhere(grown):
            self.model.activate(as_tuple(p), self.model.sparse[-1])

    @precondition(lambda self: len(self.model.nodes) > 20)
    @rule()
    def clear(self):
        self.x.clear()
        self.model.clear()
        self.marked = set()

    def expected(self):
        model = self.model
        values, gates = np.full(model.shape, BACKGROUND), np.zeros((*model.shape, len(model.kinds)), bool)
        for p in np.ndindex(model.shape):
            values[p] = model.values.get(p, BACKGROUND)
            gates[p] = [model.is_active(p, level) for level in range(len(model.kinds))]
        return values, gates

    @invariant()
    def agrees(self):
        values, gates = self.expected()
        np.testing.assert_array_equal(self.x.to_numpy(), values)
        np.testing.assert_array_equal(np.transpose(self.x.active()) - self.low, np.argwhere(gates[..., -1]))
        for level in range(gates.shape[-1]):
            found = self.x.is_active(tuple(np.indices(values.shape) + self.low), level)
            np.testing.assert_array_equal(found, gates[..., level])
        assert {as_tuple(p) for p in np.argwhere(self.y.to_numpy()[..., 1] != BACKGROUND)} == self.marked


class FromKernels(FromPython):
    @rule(data=st.data())
    def in_a_serial_loop(self, data):
        self.run(in_turn, [row for row in self.draw_rows(data) if self.follow(*row)])

    @rule(data=st.data())
    def in_a_parallel_loop(self, data):
        """Each cell or list is changed at most once, and what is deactivated goes last."""
        model, rows = self.model, self.draw_rows(data)
        changes = {
            p if model.axis is None else model.along(p, 0): (*row, p) for *row, p in rows if row[0] != DEACTIVATE
        }
        kept = [row for row in (*changes.values(), *(row for row in rows if row[0] == DEACTIVATE)) if self.follow(*row)]
        self.run(at_once, kept[::-1])

    @invariant()
    def a_kernel_agrees(self):
        values, gates = self.expected()
        seen, found = np.zeros(values.shape, np.int32), np.zeros_like(gates)
        assert survey(self.x, seen, found, tuple(range(gates.shape[-1]))) == values[gates[..., -1]].sum()
        np.testing.assert_array_equal(seen, gates[..., -1])
        np.testing.assert_array_equal(found, gates)


def limits(examples, steps):
    common = {"deadline": None, "derandomize": SCALE == 1, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=examples * SCALE, stateful_step_count=steps, phases=[Phase.generate], **common)


TestFromPython, TestFromKernels = FromPython.TestCase, FromKernels.TestCase
TestFromPython.settings, TestFromKernels.settings = limits(30, 15), limits(3, 25)
