"""Random kernels of views, aliases, slices, broadcasting and overlapping assignments, beside NumPy.

Each statement is tried on example arrays as it is written, so most of them fit. The numbers are small integers, whose
sums are exact in any order.
"""

import itertools
import linecache
import random

import numpy as np

import plait as pt

PARAMETERS = "a, b, c, v, k"


def arguments(seed, variant):
    """In the odd variants, `b` overlaps `a`. The later ones have other sizes."""
    shapes, values = random.Random(seed), np.random.default_rng([seed, variant])
    dtype, m, n = shapes.choice([np.int64, np.float64]), *shapes.choices([2, 3, 5, 6, 6, 7, 7, 19], k=2)
    m, n = (extent + 3 * (variant > 1 and extent > 4) for extent in (m, n))
    base, other, c, v = (values.integers(-4, 5, shape).astype(dtype) for shape in ((m + 1, n), (m, n), (n, m), n))
    return base[:-1], base[1:] if variant % 2 else other, c, v, 1 + variant % 2


class Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.names = dict(zip(PARAMETERS.split(", "), arguments(seed, 0), strict=True))
        self.fresh = (f"t{number}" for number in itertools.count())

    def pick(self, *choices):
        return self.random.choice(choices)

    def value(self, text):
        return eval(text, {"np": np}, self.names)

    def entry(self):
        counter = "i" if "i" in self.names else "k"
        whole = self.pick(":", ":", "::-1", "1:", ":-1", "1:-1", "k:", ":-k", "::2", "1::2", f":{counter}", "-2::-1")
        return self.pick(whole, whole, whole, self.pick("0", "1", "-1", "k", counter, "None", ":1"))

    def view(self):
        text = self.pick(*(name for name, value in self.names.items() if isinstance(value, np.ndarray)))
        for _ in range(self.pick(0, 1, 1, 1, 2)):
            subscript = f"[{', '.join(self.entry() for _ in range(self.pick(1, 2)))}]"
            text += self.pick(subscript, subscript, subscript, subscript, ".T", self.pick(".ravel()", ".T", "[...]"))
        return text

    def fitting(self, make, test):
        """Some text whose value passes a test, or else a number."""
        for _ in range(30):
            try:
                if test(self.value(text := make())):
                    return text
            except (ValueError, IndexError, TypeError):
                continue
        return "2"

    def expression(self, shape, depth):
        def fits(value):
            return np.broadcast_shapes(np.shape(value), shape) == shape

        if not depth or self.random.random() < 0.3:
            return self.fitting(self.pick(self.view, self.view, self.view, self.gathered), fits)
        x, y = (self.expression(shape, depth - 1) for _ in range(2))
        forms = f"({x} + {y})", f"({x} - {y})", f"np.maximum({x}, {y})", f"np.where({x} > 0, {y}, 1)", f"(-{x})"
        return self.pick(*forms)

    def gathered(self):
        x, axis = self.view(), self.pick(0, -1)
        totals = f"{x}.sum({axis})", f"{x}.max({axis}, keepdims=True)", f"{x}.sum()", f"{x}.cumsum({axis})"
        return self.pick(*totals, f"{x}.copy()", f"({x} @ {self.view()})", f"{x}[[1, 0]]", f"{x}[{x} > 0].sum()")

    def statement(self):
        target = self.fitting(self.view, lambda value: isinstance(value, np.ndarray) and value.ndim)
        source, name = self.expression(np.shape(self.value(target)), 2), next(self.fresh)
        older = self.pick(*(each for each, value in self.names.items() if isinstance(value, np.ndarray)))
        alike = self.fitting(self.view, lambda value: np.ndim(value) == self.names[older].ndim)
        return self.pick(
            f"{target}[...] = {source}",
            f"{target}[...] = {source}",
            f"{target}[:] {self.pick('+=', '-=')} {source}",
            f"{target}[{target} > 1] = {self.pick('0', 'k')}",
            f"np.add({source}, 1, out={target})",
            f"{name} = {target}",
            f"{name} = {target} + {source}",
            f"{older} = {alike}" if alike != "2" else f"{name} = {target}.copy()",
        )

    def block(self, count, indent):
        for _ in range(count):
            if len(indent) < 8 and self.random.random() < 0.3:
                self.nested(indent)
                continue
            try:
                exec(line := self.statement(), {"np": np}, self.names)
            except (ValueError, IndexError, TypeError):
                line = line if self.random.random() < 0.1 else "pass"
            self.lines.append(indent + line)

    def nested(self, indent):
        head = self.pick("for i in range(1, len(c)):", "for i in range(k + 1):", "if c.sum() > 0:")
        before = set(self.names)
        self.lines.append(indent + head)
        self.names |= {"i": 1} if head.startswith("for") else {}
        self.block(self.pick(1, 2), indent + "    ")
        self.names = {name: value for name, value in self.names.items() if name in before}


def source_of(seed):
    writer = Writer(seed)
    writer.block(writer.pick(1, 2, 3, 4), "    ")
    results = [name for name, value in writer.names.items() if name.startswith("t") or name == "v"]
    return "\n".join([f"def run({PARAMETERS}):", *writer.lines, f"    return {', '.join(results)},\n"])


def outcome(function, given):
    try:
        return [np.asarray(each).tolist() for each in (*function(*given), *given)]
    except Exception as error:
        return error


def check(seed, tally):
    """What is wrong with a kernel, if anything. It may raise where NumPy does not, as its stated rules have it."""
    source, file, scope = source_of(seed), f"<arrays {seed}>", {"np": np}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), scope)
    kernel = pt.kernel(scope["run"])
    for variant in range(2 + (seed % 4 == 0)):
        theirs, ours = (outcome(function, arguments(seed, variant)) for function in (scope["run"], kernel))
        if isinstance(ours, pt.CompileError | IndexError | ValueError) and "internal" not in str(ours):
            tally["an error, as in Python" if isinstance(theirs, Exception) else type(ours).__name__] += 1
        elif ours != theirs and "e+" in repr(theirs):
            tally["floats too large to be exact"] += 1
        elif isinstance(theirs, Exception) or ours != theirs:
            return f"{source}\nvariant {variant}\nNumPy: {theirs!r:.400}\nPlait: {ours!r:.400}"
        else:
            tally["Python's answer"] += 1
    return None
