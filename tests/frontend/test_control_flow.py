"""Branches, loops and early exits mean what they mean in Python."""

import random

import numpy as np
import pytest

import plait as pt

NAMES = ("a", "b", "c")


class Writer:
    """Writes a random function of integers that uses every way to leave a loop."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def number(self, names):
        pick = self.random.choice
        name, other = pick(names), pick([*names, "1", "2", "5", "n"])
        return pick([name, other, f"({name} + {other}) % 11", f"x[({name} * 3 + {other}) % 8]", f"{name} // 2"])

    def test(self, names):
        first = f"{self.number(names)} {self.random.choice(['<', '>', '==', '!='])} {self.number(names)}"
        second = f"{self.number(names)} % 2"
        forms = [first, first, f"{first} and {second}", f"not {first} or {second}", f"0 < {self.number(names)} < 6"]
        return self.random.choice([*forms, "n > 2", "True"])

    def block(self, names, depth, in_loop):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(names, depth, in_loop)]

    def nested(self, head, names, depth, in_loop):
        return [head, *(f"    {line}" for line in self.block(names, depth - 1, in_loop))]

    def statement(self, names, depth, in_loop):
        pick, roll = self.random.choice, self.random.random()
        exits = ["break", "continue"] * in_loop * 2 + [f"return {self.number(names)}, a"]
        if roll < 0.2:
            return [f"if {self.test(names)}:", f"    {pick(NAMES)} += 1", f"    {pick(exits)}"]
        if roll < 0.23 and depth < 3:
            return [pick(exits)]
        if roll < 0.55 or not depth:
            value = pick([self.number(names), f"{self.number(names)} if {self.test(names)} else 3"])
            return [f"{pick([*NAMES, f'x[{pick(names)} % 8]'])} {pick(['=', '+='])} {value}"]
        if roll < 0.75:
            lines = self.nested(f"if {self.test(names)}:", names, depth, in_loop)
        else:
            self.loops += 1
            k = f"k{self.loops}"
            if roll < 0.93:
                source = pick(["range(3)", "range(n)", "range(a % 4, 0, -1)", "range(1, 6, 2)", "(1, 4, 2)", "(a, b)"])
                lines = self.nested(f"for {k} in {source}:", [*names, k], depth, True)
            else:
                head, *body = self.nested(f"while {k} < 3 and ({self.test(names)}):", [*names, k], depth, True)
                lines = [f"{k} = 0", head, f"    {k} += 1", *body]
        return lines + (self.nested("else:", names, depth, in_loop) if self.random.random() < 0.3 else [])

    def function(self):
        body = ["a, b, c = 0, n, x[0]", *self.block(NAMES, 3, False), *self.block(NAMES, 3, False), "return a + b, c"]
        return "\n".join(["def f(x, n):", *(f"    {line}" for line in body)])


@pytest.mark.parametrize("seed", range(30))
def test_random_control_flow_agrees_with_python(target, program, seed):
    function = program(Writer(seed).function()).f
    compiled = pt.kernel(function)
    for n in range(5):
        expected = np.random.default_rng(n).integers(0, 9, 8)
        x = expected.copy()
        assert compiled(x, n) == function(expected, n)
        assert x.tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_control_flow_in_the_iterations_of_a_parallel_loop(target, program, seed):
    """Each iteration has a vector of its own for `x`."""
    text = Writer(seed).function().replace("def f(x, n):", "def f(row, n):\n    x = row.copy()")
    function = program(text).f

    def each(rows, out):
        total = 0
        for i in pt.grid(len(rows)):
            out[i], other = function(rows[i], i % 5)
            total += other
        return total

    rows, (got, expected) = np.random.default_rng(seed).integers(0, 9, (19, 8)), np.zeros((2, 19), int)
    assert pt.kernel(each)(rows, got) == each(rows, expected)
    assert got.tolist() == expected.tolist()


@pytest.mark.parametrize("bounds", [(0, 5, 1), (5, 0, -1), (3, 3, 1), (-4, 9, 3), (9, -4, -5), (5, 0, 2), (0, 5, -2)])
def test_ranges_with_run_time_steps(target, bounds):
    def visit(start, stop, step):
        forward = backward = 0
        for k in range(start, stop, step):
            forward = forward * 31 + k + 100
        for k in reversed(range(start, stop, step)):
            backward = backward * 31 + k + 100
        return forward, backward, len(range(start, stop, step)), 4 in range(start, stop, step)

    assert pt.kernel(visit)(*bounds) == visit(*bounds)


def test_a_serial_loop_leaves_its_variables_behind(target):
    @pt.kernel
    def last(n):
        for k in range(n):
            square = k * k
            if square > 20:
                break
        return k, square

    assert last(3) == (2, 4)
    assert last(100) == (5, 25)
    with pytest.raises(UnboundLocalError, match="nothing that assigns it has run"):
        last(0)


def test_endless_loop_with_assignment_expression(target):
    def collatz(n):
        steps = 0
        while (half := n // 2) > 0:
            n = 3 * n + 1 if n % 2 else half
            steps += 1
        while True:
            doubled = steps * 2
            if doubled > 0:
                break
        return doubled, half

    assert pt.kernel(collatz)(27) == collatz(27)


def test_and_or_short_circuit_and_give_an_operand(target):
    def guarded(x, i, d):
        return i < len(x) and x[i] > 0, d != 0 and 10 // d, d or 7, 0 <= i < len(x) > x[i]

    x, compiled = np.array([1, -1, 5]), pt.kernel(guarded)
    for i, d in [(0, 0), (1, 3), (2, -2), (3, 0)]:
        assert compiled(x, i, d) == guarded(x, i, d)


def test_exits_inside_the_iterations_of_a_parallel_loop(target):
    def first_factor(n):
        for d in range(2, n):
            if d * d > n:
                break
            if n % d == 0:
                return d
        return n

    @pt.kernel
    def factors(out):
        for i in out:
            if i < 2:
                continue
            out[i] = first_factor(i)

    out = np.zeros(60, np.int32)
    factors(out)
    assert out.tolist() == [0, 0, *map(first_factor, range(2, 60))]


def test_parallel_loops_stand_anywhere(target):
    @pt.kernel
    def relax(x, y, rounds):
        for step in range(rounds):
            if step % 2 == 0:
                for i in pt.grid(len(x)):
                    for j in pt.grid(range(1, x.shape[1], 2)):
                        y[i, j] += x[i, j]
            else:
                for p in pt.grid(range(2, -1, -1), x.shape[1]):
                    x[p] *= 2

    x, y = np.ones((4, 5)), np.zeros((4, 5))
    relax(x, y, 3)
    assert y.tolist() == [[0, 3, 0, 3, 0]] * 3 + [[0, 2, 0, 2, 0]]


def test_a_name_can_be_reused_with_another_shape(target):
    @pt.kernel
    def reuse(x):
        total = 0.0
        for i in range(3):
            d = np.array([x[i], 1])
            total += d.sum()
        for i in range(3):
            d = x[i]
            total += d
        for i in x:
            d = (x[i], 2)
            x[i] = d[0] * d[1]
        return total

    x = np.arange(3.0)
    assert reuse(x) == 9
    assert x.tolist() == [0, 2, 4]


def test_unrolled_loops(target):
    def unrolled(a, b):
        total, kept = 0, []
        for k, (left, right) in enumerate(zip((1, 2, 3), [a, b, a + b], strict=True), 1):
            if right == 4:
                continue
            total += k * left * right
        for i, j in np.ndindex(2, 3):
            kept.append(i * a + j)
        first, *middle, last = [k * b for k in range(6) if k % 2 == 0] + kept
        return total, first, sum(middle), last, any(k > 5 for k in kept), all(map(lambda k: k >= 0, kept))  # noqa: C417

    for a, b in [(1, 3), (4, 5)]:
        assert pt.kernel(unrolled)(a, b) == unrolled(a, b)


def test_long_chains_do_not_exhaust_the_stack(interpreter, program):
    terms = " + ".join(f"x[{k % 5}]" for k in range(1500))
    branches = "".join(f"    elif n == {k}:\n        n = {k * k}\n" for k in range(1, 120))
    module = program(f"def f(x, n):\n    if n < 0:\n        n = 0\n{branches}    return {terms}, n")
    x = np.arange(5)
    assert pt.kernel(module.f)(x, 117) == module.f(x, 117)


def test_code_grows_linearly_with_unrolling(interpreter):
    @pt.kernel
    def updates(x, items):
        v = np.zeros(4, np.float32)
        for k in items:
            if x[0] == k:
                break
            v[k % 4] += x[1]
        return v

    x = np.array([-1, 2], np.float32)
    sizes = [updates.inspect(x, (0,) * count).mlir.count("\n") for count in (25, 200)]
    assert sizes[1] < 9 * sizes[0]
    assert updates(x, tuple(range(800))).tolist() == [400] * 4


def test_a_range_is_unrolled_where_nothing_else_has_a_meaning(target):
    def build(fields, n):
        grown, fixed = [], [0.0] * 3
        for k in range(n):
            grown.append(fields[k][1] * k)
            fields[k][0] = 5
        for k in range(3):
            fixed[k] += k + n
        fixed[int(fields[0][0]) % 3] = -1
        return sum(grown), fixed[0], fixed[1], fixed[2]

    fields = np.ones(2000), np.full(3, 2, np.int8)
    assert pt.kernel(build)(fields, 2) == (2, 2, 3, -1)
    assert [field[0] for field in fields] == [5, 5]


def test_an_update_reads_its_cell_before_its_operand(target):
    def bump(x):
        x[0] = 100
        return 1

    def update(x):
        x[0] += bump(x)
        return x[0]

    assert pt.kernel(update)(np.ones(1)) == update(np.ones(1))


def test_nothing_is_compiled_after_an_assert_that_always_fails(target):
    def code(n):
        if n == 1:
            value = 10
        elif n == 2:
            value = 20
        else:
            assert False, "unknown"  # noqa: B011
        return value

    @pt.kernel
    def lookup(x):
        assert x.ndim == 2, "needs a matrix"
        return code(x[0, 0])

    assert lookup(np.full((1, 1), 2)) == 20
    with pytest.raises(AssertionError, match="unknown"):
        lookup(np.full((1, 1), 3))
    with pytest.raises(AssertionError, match="needs a matrix"):
        lookup(np.ones(1))
