"""The dependence analysis and its solver, against brute force."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest

import plait as pt
from plait.analysis import constraints
from plait.analysis.constraints import ONE, Linear, is_feasible, project
from plait.analysis.dependence import ALWAYS, dependence, dependences, evaluate
from plait.analysis.nests import Nest
from plait.frontend import History, translate
from plait.ir import Builder, Function, Region, interpret
from plait.ir.operations import For, Load, Parallel, Store


def holds(rows, point):
    values = [sum(factor * point[variable] for variable, factor in row.sum.items()) for row in rows]
    return all(value == 0 if row.is_equation else value >= 0 for value, row in zip(values, rows, strict=True))


def test_the_solver_errs_only_on_the_side_that_it_is_told_to():
    rng, box, exact = random.Random(0), range(-4, 5), 0
    limits = [Linear({variable: sign, ONE: 4}) for variable in (1, 2, 3) for sign in (1, -1)]
    for _ in range(150):
        sums = ({v: k for v in range(4) if (k := rng.randint(-3, 3) * (1 if v else 2))} for _ in range(3))
        rows = limits + [Linear(each, rng.random() < 0.3) for each in sums]
        truth = {x for x, y, z in itertools.product(box, repeat=3) if holds(rows, [1, x, y, z])}
        dark, real = (
            {x for x in box for case in project(rows, {1}, surely=surely) if holds([*map(Linear, case)], [1, x])}
            for surely in (True, False)
        )
        assert dark <= truth <= real
        assert is_feasible(rows) or not truth
        exact += dark == real
    assert exact > 75


def analysed(function, *arguments):
    """The outermost loop as the front end gives it, and a function that evaluates conditions for other integers."""
    with mock.patch("plait.frontend.translation.classify_accesses"):
        translation, (fields, _) = translate(function, arguments, History(), False, lambda: (16, 32))
    body = translation.function.body
    nest = Nest(body.find(For, Parallel)[0], known=set(body.args))

    def value_of(condition, *values):
        with (b := Builder()).inside(Region(body.args)) as region:
            region.results = (evaluate(b, nest, condition, lambda value: value, otherwise=False),)
        return bool(interpret(Function("f", translation.function.fields, region), fields, values)[0])

    return nest, value_of


AXES = ["n", "range(1, n)", "range(k, n + 2)", "range(0, 2 * n, 2)", "range(n, 0, -1)", "n // 2", "4"]
INDICES = [
    "{i}",
    "{i}",
    "{i} + 1",
    "{i} - 2",
    "{i} + k",
    "2 * {i}",
    "2 * {i} + 1",
    "3 * {i} + k",
    "n - 1 - {i}",
    "0",
    "k",
]
INDICES += ["{i} // 2", "{i} % 3", "({i} + 1) % (n + 1)", "min({i}, k)", "abs({i} - k)", "{i} + s", "{i} * n + s"]
INDICES += ["{i} * k", "i + j", "i * n + j", "{i} >> 1 << 1", "{i} ^ 1", "k if {i} > 1 else {i}", "{i} + (i + j) % 2"]
GUARDS = ["True"] * 6 + ["i % 2 == k", "(i + j) % 2", "i < j", "i != k", "i > 1 and j < n - 1", "not (i < 2 or s == 1)"]
SIDE = 5


def cells_of(axes, guard, index, boundary, n, k):
    """For each iteration, the cells that an access names."""
    ranges = [eval(axis if axis.startswith("range") else f"range({axis})", {"n": n, "k": k}) for axis in axes]
    found = {}
    for (a, i), (b, j), s in itertools.product(*map(enumerate, ranges), range(2)):
        names = {"i": i, "j": j, "s": s, "n": n, "k": k}
        if eval(guard, names):
            cell = np.array(eval(index, names))
            cell = {"wrap": cell % SIDE, "clamp": cell.clip(0, SIDE - 1)}.get(boundary, cell)
            found.setdefault(tuple(cell.tolist()), set()).add((a, b))
    return found


@pytest.mark.parametrize("seed", range(3))
def test_random_accesses(program, seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(15):
        axes, guards = rng.choices(AXES, k=2), rng.choices(GUARDS, k=2)
        boundary = rng.choice(["error"] * 3 + ["wrap", "clamp"])
        indices = [", ".join(rng.choice(INDICES).format(i=i) for i in rng.choice(["ij", "ij", "ji"])) for _ in "ab"]
        indices[1] = indices[rng.random() < 0.7]
        source = f"""
            def f(x, y, n, k):
                for i, j in pt.grid({", ".join(axes)}):
                    for s in range(2):
                        if {guards[0]}:
                            x[{indices[0]}] = 1
                        if {guards[1]}:
                            y[()] = x[{indices[1]}]
        """
        x = pt.field((SIDE, SIDE), boundary=boundary)
        nest, value_of = analysed(program(source).f, x, np.zeros(()), 3, 1)
        found = dependence(nest.loop.body.find(Store)[0], nest.loop.body.find(Load)[0], nest)
        for n, k in itertools.product((0, 2, 3, 7), (-1, 0, 1, 2)):
            stored = cells_of(axes, guards[0], indices[0], boundary.replace("clamp", "error"), n, k)
            loaded = cells_of(axes, guards[1], indices[1], boundary, n, k)
            if boundary == "clamp" and not all(0 <= at < SIDE for cell in stored for at in cell):
                continue  # the call fails
            gaps = {(b[0] - a[0], b[1] - a[1]) for cell in stored for a in stored[cell] for b in loaded.get(cell, ())}
            gaps -= {(0, 0)}
            possible, certain = (
                bool(found) and value_of(getattr(found, name), n, k) for name in ("possible", "certain")
            )
            assert certain <= bool(gaps) <= possible, (source, boundary, n, k)
            for axis, distance in enumerate(found.distance if found and axes[0] == axes[1] == "n" else ()):
                assert distance is None or {gap[axis] for gap in gaps} <= {distance}, source
            verdicts.append(possible == certain)
    assert np.mean(verdicts) > 0.4


@pytest.mark.parametrize(
    ("store", "load", "answer"),
    [
        ("i, j", "i, j", None),
        ("2 * i, j", "2 * i + 1, 0", None),
        ("i * n + j, 0", "n * i + j, 0", None),
        ("i, 2 * j + i % 2", "i - 1, 2 * j + i % 2", None),
        ("i, j", "i - 1, j + 2", (1, -2)),
        ("i, 0", "i - 3, 0", (3, None)),
        ("i, j", "i + k, j", "conditional"),
        ("q[i], j", "i, j", "unknown"),
    ],
)
def test_the_four_answers(program, store, load, answer):
    source = f"""
        def f(x, q, n, k):
            for i, j in pt.grid(9, n if {"n" in store} else 9):
                x[{store}] = x[{load}]
    """
    nest, value_of = analysed(program(source).f, np.zeros((99, 99)), np.arange(9), 9, 1)
    load, store = next(accesses for buffer, accesses in nest.accesses.items() if buffer.name == "x")
    found = dependence(store, load, nest)
    if answer == "conditional":
        assert [k for k in range(-12, 12) if value_of(found.possible, 9, k)] == [*range(-8, 0), *range(1, 9)]
    elif answer == "unknown":
        assert (found.possible, found.certain) == (ALWAYS, [])
    else:
        assert (found and found.distance) == answer


@pytest.mark.parametrize("index", ["i, c", "{count} * i + c, 0", "i + c, 0", "q[i] + c, 0"])
def test_the_work_grows_with_the_accesses_and_not_their_pairs(program, index):
    def solutions(count):
        source = f"""
            def f(x, q):
                for i in pt.grid(len(q)):
                    for c in {tuple(range(count))}:
                        x[{index.format(count=count)}] /= 2
        """
        nest, _ = analysed(program(source).f, np.zeros((9, 9)), np.arange(9))
        references = nest.references(next(own for buffer, own in nest.accesses.items() if buffer.name == "x"))
        with mock.patch.object(constraints, "_shadow", wraps=constraints._shadow) as solver:
            list(dependences(nest, [each for each in references if each.op.writes], references))
        return solver.call_count

    assert solutions(100) <= 10 * solutions(10)
