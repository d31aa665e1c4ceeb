"""Random cases: the source of a race-free kernel, and of the calls to make."""

import random
import re
from dataclasses import replace
from math import prod
from typing import NamedTuple

from tests.fuzz.expressions import is_float
from tests.fuzz.fields import FLOATS, HALVES, INTEGERS, FieldMaker
from tests.fuzz.scopes import Index, Scope
from tests.fuzz.statements import Statements, suite

FAMILIES = ("scalars", "vectors", "reductions", "scatters")

HEADER = """\
import numpy as np
from ml_dtypes import bfloat16

import plait as pt
from plait.layout import Layout, Swizzle
"""


class Size(NamedTuple):
    characters: int
    """The most in the kernel's source, which is what compiling costs. A theme gets more."""
    cells: int
    """About the most in a field. No statement runs over four times as often, as the interpreter takes its time."""


SIZES = {Size(200, 40): 45, Size(280, 64): 35, Size(450, 128): 14, Size(800, 300): 5, Size(1500, 700): 1}
"""How many cases in a hundred have each size. Small ones try more layouts in a given time."""


def generate(family, seed):
    """A module that defines `kernel`, and `calls(make)`, which gives the arguments of each call from an `Inputs`."""
    rng = random.Random(f"{family} {seed}")
    theme = rng.choice(["any", "any", "count_up", "repeat", "branch", "fork"])
    (size,) = rng.choices(list(SIZES), SIZES.values())
    longest = size.characters + 200 * (theme != "any") + 60 * (family != "scalars")
    while True:
        source = _Author(rng, family, theme, size.cells).module()
        kernel = source.partition("def kernel")[2]
        if len(kernel) <= longest and _has_effect(kernel):
            return source


def _has_effect(kernel):
    """A limit on length favours loops that do nothing."""
    return re.search(r"^ {8,}(\w+\[.*\] \S?=|r\d+ \S?=|pt\.atomic)", kernel, re.MULTILINE) is not None


class _Author(Statements):
    """`theme` names a statement that parallel loops start with, since the limit on length would make it rare."""

    def __init__(self, rng, family, theme, cells):
        dtypes = [rng.choice(FLOATS), rng.choice(INTEGERS), *rng.sample([*FLOATS, *INTEGERS, "bool", "bool"], 2)]
        dtypes = rng.choice([dtypes] * 6 + [dtypes[:1], dtypes[1:2], dtypes[:2], [*dtypes, rng.choice(HALVES)]])
        has_vectors = family == "vectors" or (family != "scalars" and rng.random() < 0.25)
        shapes = rng.sample([(2,), (3,), (3,), (4,), (2, 2), (2, 3)], 2) if has_vectors else []
        risk = rng.choice([None] * 7 + ["index"] * 4 + ["zero", "assert"])
        super().__init__(rng, dtypes, shapes, risk, most_trips=4 * cells + 64)
        self.family, self.theme = family, theme
        self.maker = FieldMaker(rng, dtypes, [(), *shapes], cells)

    def module(self):
        rng, maker = self.rng, self.maker
        for _ in range(rng.randint(2, 3)):
            maker.add()
        if self.chance(0.4):
            maker.add(is_table=True)
        if self.family == "scatters":
            maker.add(is_table=self.chance(0.5), is_tally=True)
        helpers = [self.helper() for _ in range(rng.choice([0, 0, 1, 2]))]
        names = ", ".join(name for field in maker.fields for name in field.names)
        numbers = [(rng.randrange(8), rng.choice([0.5, -1.25, 3.0])) for _ in range(rng.choice([1, 1, 1, 2]))]
        calls = [*maker.lines, f"return [{', '.join(f'({names}, {count}, {scale})' for count, scale in numbers)}]"]
        functions = [
            suite("def calls(make):", calls),
            *helpers,
            suite(f"def kernel({names}, count, scale):", self.body()),
        ]
        return "\n\n".join([HEADER, *("\n".join(lines) + "\n" for lines in functions)])

    def helper(self):
        name, result = self.fresh("helper"), self.rng.choice(self.dtypes)
        parameters = tuple(self.variable("p") for _ in range(self.rng.randint(1, 2)))
        scope = Scope(constants=parameters, trips=self.most_trips // 4)
        early = f"return {self.value(scope, result, depth=1)}"
        lines, scope = self.block(replace(scope, exits=(early,)), self.rng.randint(0, 2), depth=1)
        lines.append(f"return {self.value(scope, result)}")
        self.helpers.append((name, parameters, result))
        return suite(f"def {name}({', '.join(each.name for each in parameters)}, count, scale):", lines)

    def body(self):
        scope, lines = Scope(readable=tuple(self.maker.fields)), []
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            serial, scope = self.block(scope, self.rng.choice([0, 0, 1, 2]), depth=1)
            if self.family in ("scalars", "vectors") and self.chance(0.15):
                loop = self.sweep(scope)
            elif self.chance(0.1):
                loop, _ = self.parallel(replace(scope, trips=2), depth=2)
                loop = suite(self.rng.choice(["for _ in range(count % 3):", f"if {self.condition(scope)}:"]), loop)
            else:
                loop, scope = self.parallel(scope, depth=2)
            lines += serial + (loop or [])
        return [*lines, f"return ({''.join(f'{each.name}, ' for each in scope.variables)}count)"]

    def sweep(self, scope):
        """Serial loops up to a field's extents. The compiler may prove their indices, or make them parallel."""
        rng, heads = self.rng, []
        field = rng.choice(self.maker.fields)
        for n in rng.sample(range(len(field.axes)), rng.randint(1, len(field.axes))):
            span, name = field.spans[n], self.fresh("s")
            start, past = span.start + rng.choice([0, 0, 1, 2]), span.start + rng.choice([0, 0, 0, -1, -1, 1])
            heads.append(f"for {name} in range({start}, {field.names[0]}.shape[{n}] + {past}):")
            index = Index(name, range(start, max(len(span) + past, start)), field.axes[n])
            scope = replace(scope.plus(indices=[index]), trips=scope.trips * max(len(index.span), 1))
        if scope.trips > self.most_trips:
            return None
        lines, scope = self.block(replace(scope, exits=("break", "continue")), rng.choice([0, 0, 1, 2]), depth=1)
        lines += self.poke(scope, 0)[0] or []
        for head in reversed(heads):
            lines = suite(head, lines)
        return lines

    def parallel(self, scope, depth):
        head, indices = self.iteration(scope)
        if head is None:
            return None, scope
        totals = [self.reduction() for _ in range(self.rng.choice([1, 1, 2]) * self.reduces(scope))]
        inner = replace(
            scope.plus(constants=scope.variables, indices=indices, parallel=indices, reductions=totals),
            variables=(),
            exits=("continue",),
            trips=scope.trips * max(prod(len(index.span) for index in indices), 1),
        )
        if not scope.parallel:
            inner = self.with_roles(inner)
        lines = []
        if len(indices) < len(self.maker.domain) and not scope.parallel:
            lines, inner = self.parallel(inner, depth - 1)
        elif self.theme != "any":
            lines, inner = getattr(self, self.theme)(inner, self.rng.randint(0, 1))
        lines = (lines or []) + self.effects(inner, self.rng.randint(0, 3 if self.theme == "any" else 1), depth)
        starts = [f"{total.name} = {self.value(scope, total.dtype, total.shape, 0)}" for total, _ in totals]
        return [*starts, *suite(head, lines)], scope.plus(variables=[total for total, _ in totals])

    def reduces(self, scope):
        return self.family == "reductions" and (not scope.parallel or self.chance(0.6))

    def iteration(self, scope):
        """The head of a parallel loop over a field or a grid, and its indices."""
        rng, room = self.rng, self.most_trips // scope.trips
        changing = {field.tree for field in (*scope.owned, *scope.scattered) if field.tree}
        fields = [f for f in self.maker.fields if not f.is_rows and f.tree not in changing and prod(f.shape) <= room]
        taken = {index.axis for index in scope.parallel}
        free = [axis for axis in range(len(self.maker.domain)) if axis not in taken]
        whole = [field for field in fields if field.axes != [None]]
        if whole and not scope.parallel and self.chance(0.55):
            field = rng.choice(whole)
            source, axes = self.cells_of(field), list(zip(field.axes, field.spans, strict=True))
        elif fields and scope.parallel and not free and self.chance(0.5):
            field = rng.choice(fields)
            source, axes = self.cells_of(field), list(zip(field.axes, field.spans, strict=True))
        else:
            if free and not scope.parallel and self.chance(0.25):
                free = rng.sample(free, rng.randint(1, len(free)))
            ranges = [(axis, self.part_of(self.maker.domain[axis])) for axis in free] or [
                (None, range(rng.randint(1, 5)))
            ]
            source = f"pt.grid({', '.join(self.spelled(each) for _, each in ranges)})"
            axes = [(axis, range(min(each), max(each) + 1) if each else range(0)) for axis, each in ranges]
        if prod(len(span) for _, span in axes) > room:
            return None, []
        if self.shapes and len(axes) > 1 and self.chance(0.3):
            target = self.fresh("p")
            names = [f"{target}[{n}]" for n in range(len(axes))]
        else:
            target = ", ".join(names := [self.fresh("i") for _ in axes])
        return f"for {target} in {source}:", [
            Index(name, span, axis) for name, (axis, span) in zip(names, axes, strict=True)
        ]

    def cells_of(self, field):
        """A loop over an array itself means its values, unless the body happens to index it."""
        name = self.rng.choice(field.names)
        return f"pt.grid({name}.shape)" if field.is_array else name

    def part_of(self, span):
        rng = self.rng
        part = span[rng.choice([0, 0, 1, 1, 3]) : len(span) - rng.choice([0, 0, 1, 1, 2])] if len(span) > 5 else span
        return part[:: rng.choice([2, 3, -1, -2])] if self.chance(0.12) else part

    def spelled(self, span):
        if span.start == 0 and span.step == 1 and self.chance(0.7):
            return str(span.stop)
        # Adding a zero that is known only at run time keeps a bound out of the compiler's sight.
        start, stop = (f"{bound} + count // 8" if self.chance(0.3) else str(bound) for bound in (span.start, span.stop))
        return f"range({start}, {stop}{f', {span.step}' if span.step != 1 else ''})"

    def with_roles(self, scope):
        """Decide which fields an outermost parallel loop writes, scatters into and reads."""
        rng, fields = self.rng, [field for field in self.maker.fields if all(field.shape)]
        scattered = {field: rng.choice(["+=", "+=", "-=", "add", "max"]) for field in fields if field.is_tally}
        integers = [f for f in fields if f.dtype in INTEGERS and len(f.names) == 1 and not f.is_tally]
        if self.family == "scatters" and integers and self.chance(0.6):
            scattered[rng.choice(integers)] = rng.choice(
                ["+=", "-=", "*=", "|=", "&=", "^=", "min=", "max=", "add", "min", "max"]
            )
        targets = [field for field in fields if field not in scattered and field.axes != [None]]
        count = rng.choice([1, 1, 2] if self.family in ("scalars", "vectors") else [0, 1])
        owned = dict.fromkeys(rng.sample(targets, max(min(count, len(targets) - 1), 0)))
        readable = tuple(field for field in fields if field not in owned and field not in scattered)
        return replace(scope, readable=readable, owned=owned, scattered=scattered)

    def reduction(self):
        total = self.variable("r")
        if total.dtype == "bool":
            return total, self.rng.choice(["|=", "&=", "^="])
        extra = ["+=", "+="] if is_float(total.dtype) else ["|=", "&=", "^="]
        return total, self.rng.choice(["+=", "+=", "-=", "*=", "min", "max", *extra])
