"""Gradients of random float64 kernels, against central differences in plain Python.

    python -m tests.fuzz.gradients FIRST COUNT

A kernel mixes whole-array statements through views with scalar code, serial loops and parallel loops. Its gradient is
tested along random directions. One kernel in `COMPILED` runs as machine code, and the others in the interpreter, which
also looks for races in the reversed loops.
"""

import copy
import linecache
import os
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import plait as pt
from plait.backend.cpu import pool
from plait.ops import Traced
from tests.fuzz.python.arrays import Writer as ArrayWriter
from tests.fuzz.seeds import main
from tests.passes.watching import verifying

COMPILED = 16
LINES, PLANES, SCALARS = ("x", "y", "z"), ("p", "q"), ("s", "r")
"""Only these are used by element. They are never rebound to a view, so no two of them overlap."""
FLOATS = ("a", "b", "c", "v", *LINES, *PLANES, *SCALARS)
PARAMETERS = (*FLOATS, "k", "index", "order")


def arguments(seed):
    values = np.random.default_rng(seed)
    m, n = values.choice([3, 5, 6, 7, 11], 2)
    shapes = (m, n), (m, n), (n, m), n, n, n, n, (m, n), (m, n)
    arrays = [np.asarray(values.uniform(-1.5, 1.5, shape), order=values.choice([*"CCCF"])) for shape in shapes]
    return (
        *arrays,
        *values.uniform(-1, 1, 2),
        int(values.integers(1, 3)),
        values.integers(0, n, n),
        values.permutation(n),
    )


class Writer(ArrayWriter):
    def __init__(self, seed):
        super().__init__(seed)
        self.names = dict(zip(PARAMETERS, arguments(seed), strict=True))
        self.tables = {name: self.names.pop(name) for name in ("index", "order")}

    def combined(self, x, y):
        return self.pick(
            f"({x} + {y})", f"({x} - {y})", f"({x} * {y})", f"({x} * {y})", f"np.sin({x} * {y})", f"np.tanh({x})",
            f"({x} / (2 + np.cos({y})))", f"np.maximum({x}, {y})", f"np.sqrt(1 + {x} ** 2)", f"np.abs({x})",
            f"np.where({x} > 0.1, np.log({x}), {y})",
        )  # fmt: skip

    def expression(self, shape, depth):
        if depth and self.random.random() < 0.6:
            return self.combined(*(self.expression(shape, depth - 1) for _ in range(2)))
        return self.pick(*SCALARS) if self.random.random() < 0.1 else super().expression(shape, 0)

    def gathered(self):
        x = self.view()
        return (
            self.pick(f"{x}.sum({self.pick(0, -1)})", f"{x}.min(0)", f"{x}.prod(0)", f"{x}[{x} > 0.1].sum()")
            if self.random.random() < 0.9
            else super().gathered()
        )

    def statement(self):
        line = super().statement()
        return "pass" if line.split(" = ")[0] in (*LINES, *PLANES) else line

    def number(self, leaves, depth=2):
        if not depth or self.random.random() < 0.25:
            return self.pick(*leaves)
        return self.combined(*(self.number(leaves, depth - 1) for _ in range(2)))

    def elements(self, i, j=None, without=()):
        """What may be read at a position along a line, and perhaps one across the planes."""
        along = i, i, f"({i} + 1) % n", f"max({i} - 1, 0)", f"index[{i}]", f"n - 1 - {i}", "0", "k"
        across = (j, j, f"({j} + 2) % m", "1") if j else ("0", "k", f"{i} % m")
        lines = [f"{name}[{self.pick(*along)}]" for name in LINES * 2 if name not in without]
        return lines + [f"{name}[{self.pick(*across)}, {self.pick(*along)}]" for name in PLANES if name not in without]

    def private(self, leaves, without, depth=0):
        """Statements on the variable `u` of one iteration."""
        leaves, counter = [*leaves, "u", "u"], f"j{depth}"
        update = f"u = np.sin({self.number(leaves)})"
        match self.random.randrange(7 if depth < 2 else 1):
            case 1 | 2:
                inner = [*leaves[-4:], *self.elements(counter, without=without)]
                bound = self.pick("n", "3", "index[i]", "i")
                body = (
                    self.private(inner, without, depth + 1) if self.pick(0, 1) else [f"u += {self.number(inner[4:])}"]
                )
                return [f"for {counter} in range({bound}):", *indented(body)]
            case 3:
                body = [*self.private(leaves, without, depth + 1), f"{counter} += 1"]
                return [f"{counter} = 0", f"while {counter} < 4 and u > -0.6:", *indented(body)]
            case 4:
                sides = (indented(self.private(leaves, without, depth + 1)) for _ in range(2))
                return [f"if {self.pick(*leaves)} > 0.1:", *next(sides), "else:", *next(sides)]
            case 5:
                return [
                    f"w{depth} = np.array([u, {self.number(leaves)}, s])",
                    f"u = np.sin(w{depth} @ w{depth}[::-1] * w{depth}[i % 3])",
                ]
        return [update]

    def parallel(self):
        target, scattered, _ = self.random.sample(LINES, 3)
        plane, other = self.random.sample(PLANES, 2)
        match self.random.randrange(6):
            case 0:
                shifts = [f"{other}[j + {self.pick(-1, 0, 1)}, i + {self.pick(-1, 0, 1)}]" for _ in range(4)]
                value = self.number([*shifts, f"{plane}[j, i]", "x[i]", "s"])
                return ["for j, i in pt.grid(range(1, m - 1), range(1, n - 1)):", f"    {plane}[j, i] = {value}"]
            case 1:
                leaves = [f"{plane}[j, i]", f"{plane}[j - 1, i]", *self.elements("i", "j", [plane])]
                return [
                    "for i in pt.prange(n):",
                    "    for j in range(1, m):",
                    f"        {plane}[j, i] = np.sin({self.number(leaves)})",
                ]
            case 2:
                leaves = [f"{plane}[j, i]", f"{plane}[j - 1, i]", f"{plane}[j - 1, index[i]]", "s"]
                return [
                    "for j in range(1, m):",
                    "    for i in pt.prange(n):",
                    f"        {plane}[j, i] = np.sin({self.number(leaves)})",
                ]
        own, without = f"{target}[{self.pick('i', 'i', 'i', 'order[i]', 'n - 1 - i')}]", (target, scattered)
        leaves = [own, own, "s", *self.elements("i", without=without)]
        body = [f"u = {self.number(leaves)}", *self.private(leaves, without)]
        cell, reduction = f"{scattered}[index[i]]", self.pick("r += u", "r += u", "r = max(r, u)", "r *= np.cos(u)")
        scatter = self.pick(f"{cell} += u", f"{cell} += u", f"{cell} -= {own}", f"{cell} = min({cell}, u)")
        effects = [f"{own} {self.pick('=', '+=', '*=')} u", scatter, reduction, f"{own} = np.sin({own})"]
        for effect in self.random.sample(effects, self.pick(1, 2, 3)):
            body += [effect] if self.pick(1, 1, 0) else [f"if {self.pick('u > 0.1', 'i % 2')}:", f"    {effect}"]
        return ["for i in pt.prange(n):", *indented(body)]

    def serial(self):
        leaves = [*SCALARS, *self.elements("e")]
        body = [f"{self.pick(*leaves)} = np.sin({self.number(leaves)})" for _ in range(self.pick(1, 2))]
        exits = [f"if {self.pick(*leaves)} > 0.8:", f"    {self.pick('break', 'continue')}"] * self.pick(0, 0, 1)
        return [
            f"for e in range({self.pick('n', 'n - 1, 0, -1', '0, n, 2')}):",
            *indented([body[0], *exits, *body[1:]]),
        ]

    def lines_of(self, count, depth=0):
        lines = []
        for _ in range(count):
            first, second = self.random.sample(self.pick(LINES, PLANES), 2)
            match self.random.randrange(10 if depth < 2 else 7):
                case 0 | 1:
                    self.lines = []
                    self.block(1, "    ")
                    lines += [line[4:] for line in self.lines]
                case 2 | 3 | 4:
                    lines += self.parallel()
                case 5:
                    lines += self.serial()
                case 6:
                    lines += [
                        self.pick(f"{first}, {second} = {second}, {first}", f"{first} = np.sin({first} * {second})")
                    ]
                case _:
                    before, counter = set(self.names), f"step{depth}"
                    body = self.lines_of(self.pick(1, 2, 3), depth + 1)
                    self.names = {name: value for name, value in self.names.items() if name in before}
                    lines += self.pick(
                        [f"for _ in range({self.pick('3', 'k + 3', 'n')}):", *indented(body)],
                        [
                            f"{counter} = 0",
                            f"while {counter} < 4 and x[0] < 1.2:",
                            *indented([*body, f"{counter} += 1"]),
                        ],
                        ["if y[1] > s:", *indented(body)],
                    )
        return lines


def indented(lines):
    return [f"    {line}" for line in lines]


def source_of(seed):
    writer = Writer(seed)
    with np.errstate(all="ignore"):
        lines = writer.lines_of(writer.pick(1, 2, 3))
    names = [
        name
        for name in writer.names
        if name != "k" and (name in "".join(lines).replace("[", " ").split() or name in "xp")
    ]
    loss = " + ".join(f"np.sum(np.sin({name} + {place}))" for place, name in enumerate(names))
    return "\n".join(
        [f"def run({', '.join(PARAMETERS)}):", *indented(["m, n = p.shape", *lines, f"return {loss}"]), ""]
    )


def slope(run, args, direction, step):
    def moved(by):
        own = list(copy.deepcopy(args))  # with their order in memory
        for position, part in enumerate(direction):
            own[position] += by * part
        return run(*own)

    return (moved(step) - moved(-step)) / (2 * step)


def compare(seed, run, tally):
    args, random = arguments(seed), np.random.default_rng([seed, 1])
    after = copy.deepcopy(args)
    try:
        expected = run(*after)
    except (ValueError, IndexError, TypeError):
        tally["Python raises"] += 1
        return
    own, argnums = copy.deepcopy(args), tuple(range(len(FLOATS)))
    if not np.isfinite(expected):
        tally["not finite"] += 1
        return
    try:
        value, gradients = pt.value_and_grad(run, argnums)(*own)
    except (pt.CompileError, ValueError, IndexError) as error:
        with np.testing.assert_raises(type(error)):
            pt.kernel(run)(*copy.deepcopy(args))
        tally["the plain kernel raises too"] += 1
        return
    if not np.isclose(
        pt.kernel(run)(*copy.deepcopy(args)) if not np.isclose(value, expected, 1e-9) else expected, expected, 1e-9
    ):
        tally["rounding decides"] += 1
        return
    for got, wanted in zip((value, *own), (expected, *after), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-7, 1e-7)
    for _ in range(2):
        direction = [random.standard_normal(np.shape(x)) for x in gradients]
        fine, coarse = (slope(run, args, direction, step) for step in (1e-7, 1e-6))
        if not np.isclose(fine, coarse, 1e-5, 1e-5):
            tally["a kink, or too steep"] += 1
            return
        np.testing.assert_allclose(
            sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True)), fine, 3e-5, 3e-5
        )
    tally["agrees"] += 1
    if seed % 2:
        return
    try:
        tight = pt.grad(run, argnums, memory=int(random.choice([2000, 5000, 20_000])))(*copy.deepcopy(args))
    except ValueError as error:
        assert "too small" in str(error)
    else:
        for got, wanted in zip(tight, gradients, strict=True):
            np.testing.assert_array_equal(got, wanted)


def check(seed, tally, target=None):
    source, name, names = source_of(seed), f"<gradient {seed}>", {"np": np, "pt": pt}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names)
    try:
        with (
            running_on(target or ("interpreter" if seed % COMPILED else "native")),
            verifying(),
            np.errstate(all="ignore"),
        ):
            compare(seed, names["run"], tally)
    except Exception as error:
        error.add_note(f"seed {seed}\n{source}")
        raise


@contextmanager
def running_on(target):
    """Threads share every loop. The interpreter takes NumPy's math functions, as it spends most of its time on ours."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, PLAIT_CACHE="off", PLAIT_TARGET=target))
        stack.callback(pool.set_grain, pool.GRAIN)
        pool.set_grain(1)
        for name in ("sin", "cos", "tanh", "log") if target == "interpreter" else ():
            composite = getattr(pt.vector, name).__wrapped__
            stack.enter_context(mock.patch.object(composite, "definition", quickly(name, composite.definition)))
        yield


def quickly(name, definition):
    return lambda x: definition(x) if isinstance(x, Traced) else getattr(np, name)(x)


if __name__ == "__main__":
    main(check)
