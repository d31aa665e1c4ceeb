"""Random cases: the source of a race-free kernel, and of the calls to make."""

import itertools
import random
import re
from dataclasses import replace
from math import prod
from typing import NamedTuple

from tests.fuzz.expressions import Expressions, cast, is_float
from tests.fuzz.fields import FLOATS, HALVES, INTEGERS, FieldMaker
from tests.fuzz.scopes import Index, Place, Scope, Variable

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


def _scattering(index, span):
    """For a field that wraps. `x[i] += v` is no scatter, so it would race in a loop that goes round twice."""
    return index.text if index.span.stop - index.span.start <= len(span) else f"(np.int64({index.text}) ^ 1)"


def _suite(head, lines):
    return [head, *(f"    {line}" for line in lines or ["pass"])]


class _Author(Expressions):
    """Each statement method gives its lines, or None if it does not apply, and the scope after them.

    `theme` names one that parallel loops start with, since the limit on length would otherwise make it rare.
    """

    def __init__(self, rng, family, theme, cells):
        dtypes = [rng.choice(FLOATS), rng.choice(INTEGERS), *rng.sample([*FLOATS, *INTEGERS, "bool", "bool"], 2)]
        dtypes = rng.choice([dtypes] * 6 + [dtypes[:1], dtypes[1:2], dtypes[:2], [*dtypes, rng.choice(HALVES)]])
        has_vectors = family == "vectors" or (family != "scalars" and rng.random() < 0.25)
        shapes = rng.sample([(2,), (3,), (3,), (4,), (2, 2), (2, 3)], 2) if has_vectors else []
        super().__init__(rng, dtypes, shapes, rng.choice([None] * 7 + ["index"] * 4 + ["zero", "assert"]))
        self.family, self.theme, self.most_trips = family, theme, 4 * cells + 64
        self.maker = FieldMaker(rng, dtypes, [(), *shapes], cells)
        self.numbers = itertools.count()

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
            _suite("def calls(make):", calls),
            *helpers,
            _suite(f"def kernel({names}, count, scale):", self.body()),
        ]
        return "\n\n".join([HEADER, *("\n".join(lines) + "\n" for lines in functions)])

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def variable(self, prefix="v"):
        return Variable(self.fresh(prefix), self.rng.choice(self.dtypes), self.rng.choice([(), (), *self.shapes]))

    def helper(self):
        name, result = self.fresh("helper"), self.rng.choice(self.dtypes)
        parameters = tuple(self.variable("p") for _ in range(self.rng.randint(1, 2)))
        scope = Scope(constants=parameters, trips=self.most_trips // 4)
        early = f"return {self.value(scope, result, depth=1)}"
        lines, scope = self.block(replace(scope, exits=(early,)), self.rng.randint(0, 2), depth=1)
        lines.append(f"return {self.value(scope, result)}")
        self.helpers.append((name, parameters, result))
        return _suite(f"def {name}({', '.join(each.name for each in parameters)}, count, scale):", lines)

    def body(self):
        scope, lines = Scope(readable=tuple(self.maker.fields)), []
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            serial, scope = self.block(scope, self.rng.choice([0, 0, 1, 2]), depth=1)
            if self.chance(0.1):
                loop, _ = self.parallel(replace(scope, trips=2), depth=2)
                loop = _suite(self.rng.choice(["for _ in range(count % 3):", f"if {self.condition(scope)}:"]), loop)
            else:
                loop, scope = self.parallel(scope, depth=2)
            lines += serial + (loop or [])
        return [*lines, f"return ({''.join(f'{each.name}, ' for each in scope.variables)}count)"]

    def block(self, scope, length, depth):
        lines = []
        for _ in range(length):
            forms = [self.define] * 3 + [self.assign] * 3 + [self.leave, self.check]
            forms += [self.store] * 3 + [self.reduce] * 3 + [self.scatter] * 3 if scope.parallel else [self.poke]
            if depth > 0:
                forms += [self.branch] * 3 + [self.count_up, self.count_up, self.repeat]
                forms += [self.parallel] * bool(scope.parallel)
            more = None
            while more is None:
                more, scope = self.rng.choice(forms)(scope, depth - 1)
            lines += more
        return lines, scope

    def effects(self, scope, length, depth):
        """A block that ends by doing something with its values, where it can."""
        lines, scope = self.block(scope, length, depth)
        forms = [self.check, self.store, self.reduce, self.scatter] if scope.parallel else []
        last = [more for form in forms for more in form(scope, 0)[0] or []]
        return lines + (last or self.assign(scope, 0)[0] or [])

    def define(self, scope, _):
        new = self.variable()
        return [f"{new.name} = {self.value(scope, new.dtype, new.shape)}"], scope.plus(variables=[new])

    def assign(self, scope, _):
        if not scope.variables:
            return None, scope
        old = self.rng.choice(scope.variables)
        if old.shape and self.chance(0.4):
            return [f"{self.element(scope, old.name, old.shape)} = {self.value(scope, old.dtype)}"], scope
        return [f"{old.name} {self.operator(old.dtype)} {self.value(scope, old.dtype, old.shape)}"], scope

    def operator(self, dtype):
        updates = ["|=", "^="] if dtype == "bool" else ["+=", "-=", "*="] if is_float(dtype) else ["+=", "*=", "^="]
        return self.rng.choice(["=", "=", "=", *updates])

    def leave(self, scope, _):
        return (_suite(f"if {self.condition(scope)}:", [self.rng.choice(scope.exits)]) if scope.exits else None), scope

    def check(self, scope, _):
        if self.risk != "assert":
            return None, scope
        return [f"assert {' or '.join(self.condition(scope, 0) for _ in range(3))}"], scope

    def branch(self, scope, depth):
        arm = self.effects if self.chance(0.5) else lambda *args: self.block(*args)[0]
        lines = _suite(f"if {self.condition(scope)}:", arm(scope, 1, depth))
        if self.chance(0.15):
            lines += _suite(f"elif {self.condition(scope)}:", arm(scope, 1, depth))
        if self.chance(0.5):
            lines += _suite("else:", arm(scope, 1, depth))
        return lines, scope

    def fork(self, scope, _):
        """An `if` whose branches both end by storing, which the compiler may make one store."""
        then, otherwise = (self.store(scope, 0)[0] for _ in range(2))
        return _suite(f"if {self.condition(scope)}:", then) + _suite("else:", otherwise), scope

    def observed(self, scope, dtype, shape, depth):
        """A value for an effect, into which the latest variables go, so that the code that makes them is not dead."""
        text = self.value(scope, dtype, shape, depth)
        for each in scope.variables[-2:]:
            part = self.element(scope, each.name, each.shape) if each.shape else each.name
            text = f"({text} {'^' if dtype == 'bool' else '+'} {part if each.dtype == dtype else cast(part, dtype)})"
        return text

    def serial(self, scope, index, depth):
        """The statements before a serial loop, its body, and the scope after it. It carries at least one variable."""
        before, scope = self.define(scope, 0) if not scope.variables or self.chance(0.5) else ([], scope)
        returns = [exit for exit in scope.exits if exit.startswith("return")]
        inner = replace(scope.plus(indices=[index]), exits=("break", "continue", *returns), trips=scope.trips * 4)
        lines, inner = self.block(inner, self.rng.randint(0, 2), depth)
        lines += self.leave(inner, 0)[0] * self.chance(0.4)
        return before, lines + self.assign(replace(inner, variables=scope.variables), 0)[0], scope

    def count_up(self, scope, depth):
        if scope.trips * 4 > self.most_trips:
            return None, scope
        rng, name = self.rng, self.fresh("s")
        data = f"np.int64({self.value(scope, rng.choice(INTEGERS), depth=0)}) % 4"
        bounds = rng.choice(
            ["3", "-1, 2", "count % 4", "4, -1, -2", "1, count, 3", data, data, f"{data}, 4", f"{data}, 0, -1"]
        )
        before, body, scope = self.serial(scope, Index(name, range(-1, 5)), depth)
        return [*before, *_suite(f"for {name} in range({bounds}):", body)], scope

    def repeat(self, scope, depth):
        if scope.trips * 4 > self.most_trips:
            return None, scope
        name = self.fresh("n")
        before, body, scope = self.serial(scope, Index(name, range(1, 5)), depth)
        loop = _suite(f"while {name} < 4 and {self.condition(scope)}:", [f"{name} += 1", *body])
        return [*before, f"{name} = 0", *loop], scope.plus(variables=[Variable(name, "int64")] * self.chance(0.5))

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
        return [*starts, *_suite(head, lines)], scope.plus(variables=[total for total, _ in totals])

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
            source, axes = rng.choice(field.names), list(zip(field.axes, field.spans, strict=True))
        elif fields and scope.parallel and not free and self.chance(0.5):
            field = rng.choice(fields)
            source, axes = rng.choice(field.names), list(zip(field.axes, field.spans, strict=True))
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
            scattered[rng.choice(integers)] = rng.choice(["+=", "-=", "|=", "&=", "^=", "add", "min", "max"])
        targets = [field for field in fields if field not in scattered and field.axes != [None]]
        count = rng.choice([1, 1, 2] if self.family in ("scalars", "vectors") else [0, 1])
        owned = dict.fromkeys(rng.sample(targets, max(min(count, len(targets) - 1), 0)))
        readable = tuple(field for field in fields if field not in owned and field not in scattered)
        return replace(scope, readable=readable, owned=owned, scattered=scattered)

    def place(self, scope, field):
        """A cell for each iteration that no other has, or None if the field has too few axes."""
        rng, parts, guards = self.rng, {}, []
        for index in scope.parallel:
            open_axes = [n for n in range(len(field.axes)) if n not in parts]
            if not open_axes:
                return None
            n = next((n for n in open_axes if field.axes[n] == index.axis), open_axes[-1])
            span = field.spans[n]
            factor = rng.choice([1] * 12 + [-1, 2])
            shift = (
                0 if factor == 1 and field.axes[n] == index.axis else span[min(factor, 0)] - factor * index.span.start
            )
            parts[n] = index.mapped(factor, shift + rng.choice([0] * 10 + [1, -1, 4]))
            wraps = field.boundary == "wrap" and len(parts[n].span) <= len(span)
            if not (parts[n].fits(span) or wraps or (field.boundary == "error" and self.dares("index"))):
                guards.append(f"{span.start} <= {parts[n].text} < {span.stop}")
        texts = [parts[n].text if n in parts else str(rng.choice(span)) for n, span in enumerate(field.spans)]
        return Place(scope.parallel, ", ".join(texts), " and ".join(guards))

    def store(self, scope, _):
        for field in self.rng.sample(list(scope.owned), len(scope.owned)):
            place = scope.owned[field] = scope.owned[field] or self.place(scope, field)
            if place and place.loop == scope.parallel:
                line = self.write(scope, field, place.index)
                return (_suite(f"if {place.guard}:", [line]) if place.guard else [line]), scope
        return None, scope

    def write(self, scope, field, index):
        target, shape = f"{self.rng.choice(field.names)}[{index}]", field.cell
        if shape and self.chance(0.3):
            target, shape = self.element(scope, target, shape, in_field=True), ()
        operator = self.operator(field.dtype)
        # A store converts by itself, except from a float to an integer.
        others = [dtype for dtype in self.dtypes if is_float(field.dtype) or not is_float(dtype)]
        dtype = self.rng.choice(others) if others and operator == "=" and self.chance(0.3) else field.dtype
        return f"{target} {operator} {self.observed(scope, dtype, shape, self.rng.choice([1, 1, 2, 3]))}"

    def poke(self, scope, _):
        """A store outside any parallel loop."""
        if not (fields := [field for field in scope.readable if all(field.shape) and not field.is_tally]):
            return None, scope
        field = self.rng.choice(fields)
        return [self.write(scope, field, self.anywhere(scope, field))], scope

    def anywhere(self, scope, field, wrapped=lambda index, _: index.text):
        parts = []
        for axis, span in zip(field.axes, field.spans, strict=True):
            index = self.index(scope, axis, span)
            if field.boundary == "wrap":
                parts.append(wrapped(index, span))
            else:
                parts.append(index.text if self.dares("index") else self.confined(index, span))
        return ", ".join(parts)

    def splat(self, scope, field, update):
        """Updates of a few cells near one corner."""
        corner = [self.fresh("corner") for _ in field.axes]
        lines = []
        for name, axis, span in zip(corner, field.axes, field.spans, strict=True):
            index = self.index(scope, axis, span)
            text = _scattering(index, span) if field.boundary == "wrap" else self.confined(index, span[:-2])
            lines.append(f"{name} = {text}")
        for _ in range(self.rng.randint(2, 4)):
            cell = ", ".join(f"np.int64({name}) + {self.rng.randrange(3)}" for name in corner)
            lines.append(f"{field.names[0]}[{cell}] {update}")
        return lines

    def reduction(self):
        total = self.variable("r")
        if total.dtype == "bool":
            return total, self.rng.choice(["|=", "&=", "^="])
        extra = ["+=", "+="] if is_float(total.dtype) else ["|=", "&=", "^="]
        return total, self.rng.choice(["+=", "+=", "-=", "*=", "min", "max", *extra])

    def reduce(self, scope, _):
        if not scope.reductions:
            return None, scope
        total, operator = self.rng.choice([*scope.reductions, scope.reductions[-1]])
        value = self.observed(scope, total.dtype, total.shape, self.rng.choice([0, 1, 2]))
        if operator == "*=":  # keeps a long product away from zero and infinity
            value = f"(1 + {value} / 512)" if is_float(total.dtype) else f"({value} | 1)"
        if operator in ("min", "max"):
            return [f"{total.name} = {f'np.{operator}imum' if total.shape else operator}({total.name}, {value})"], scope
        return [f"{total.name} {operator} {value}"], scope

    def scatter(self, scope, _):
        if not scope.scattered:
            return None, scope
        field, operator = self.rng.choice(list(scope.scattered.items()))
        name, index = field.names[0], self.anywhere(scope, field, _scattering)
        shape = field.cell if operator.endswith("=") else ()
        if field.is_tally:
            value = cast(f"({self.observed(scope, 'int32', shape, 1)} & 7)", field.dtype, shape)
        else:
            value = self.observed(scope, field.dtype, shape, 1)
        if operator.endswith("=") and all(len(span) > 2 for span in field.spans) and self.chance(0.4):
            return self.splat(scope, field, f"{operator} {value}"), scope
        if operator.endswith("="):
            return [f"{name}[{index}] {operator} {value}"], scope
        return [f"pt.atomic_{operator}({name}, ({index}{', 0' * len(field.cell)},), {value})"], scope
