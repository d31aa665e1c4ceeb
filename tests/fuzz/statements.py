"""Random statements that neither race nor run for long."""

import itertools
from dataclasses import replace

from tests.fuzz.expressions import Expressions, cast, is_float
from tests.fuzz.fields import INTEGERS
from tests.fuzz.scopes import Index, Place, Variable


def suite(head, lines):
    return [head, *(f"    {line}" for line in lines or ["pass"])]


class Statements(Expressions):
    """Each statement method gives its lines, or None if it does not apply, and the scope after them.

    A subclass writes the `parallel` loops.
    """

    def __init__(self, rng, dtypes, shapes, risk, most_trips):
        super().__init__(rng, dtypes, shapes, risk)
        self.most_trips, self.numbers = most_trips, itertools.count()

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def variable(self, prefix="v"):
        return Variable(self.fresh(prefix), self.rng.choice(self.dtypes), self.rng.choice([(), (), *self.shapes]))

    def block(self, scope, length, depth):
        lines, alone = [], [self.poke, self.recur, self.tally]
        for _ in range(length):
            forms = [self.define] * 3 + [self.assign] * 3 + [self.leave, self.check]
            forms += [self.store, self.reduce, self.scatter] * 3 if scope.parallel else alone
            if depth > 0:
                forms += [self.branch] * 3 + [self.count_up, self.count_up, self.repeat, self.search, self.window]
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
        return (suite(f"if {self.condition(scope)}:", [self.rng.choice(scope.exits)]) if scope.exits else None), scope

    def check(self, scope, _):
        if self.risk != "assert":
            return None, scope
        return [f"assert {' or '.join(self.condition(scope, 0) for _ in range(3))}"], scope

    def branch(self, scope, depth):
        arm = self.effects if self.chance(0.5) else lambda *args: self.block(*args)[0]
        lines = suite(f"if {self.condition(scope)}:", arm(scope, 1, depth))
        if self.chance(0.15):
            lines += suite(f"elif {self.condition(scope)}:", arm(scope, 1, depth))
        if self.chance(0.5):
            lines += suite("else:", arm(scope, 1, depth))
        return lines, scope

    def fork(self, scope, _):
        """An `if` whose branches both end by storing, which the compiler may make one store."""
        then, otherwise = (self.store(scope, 0)[0] for _ in range(2))
        return suite(f"if {self.condition(scope)}:", then) + suite("else:", otherwise), scope

    def observed(self, scope, dtype, shape, depth):
        """A value for an effect, into which the latest variables go, so that the code that makes them is not dead."""
        text = self.value(scope, dtype, shape, depth)
        for each in scope.variables[-2:]:
            part = self.element(scope, each.name, each.shape) if each.shape else each.name
            text = f"({text} {'^' if dtype == 'bool' else '+'} {part if each.dtype == dtype else cast(part, dtype)})"
        return text

    def serial(self, scope, index, depth, exits=("break", "continue")):
        """The statements before a serial loop, its body, and the scope after it. It carries at least one variable."""
        before, scope = self.define(scope, 0) if not scope.variables or self.chance(0.5) else ([], scope)
        returns = [exit for exit in scope.exits if exit.startswith("return")]
        inner = replace(scope.plus(indices=[index]), exits=(*exits, *returns), trips=scope.trips * 4)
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
        return [*before, *suite(f"for {name} in range({bounds}):", body)], scope

    def repeat(self, scope, depth):
        if scope.trips * 4 > self.most_trips:
            return None, scope
        name, steps_first = self.fresh("n"), self.chance(0.5)
        index, step = Index(name, range(steps_first, 4 + steps_first)), [f"{name} += 1"]
        before, body, scope = self.serial(scope, index, depth, ("break", "continue")[: 1 + steps_first])
        test = f"{name} < 4" + f" and {self.condition(scope)}" * (steps_first or self.chance(0.5))
        loop = suite(f"while {test}:", step + body if steps_first else body + step)
        lines = [*before, f"{name} = 0", *loop, f"{name} = np.int64({name})"]
        return lines, scope.plus(variables=[Variable(name, "int64")] * self.chance(0.5))

    def search(self, scope, _):
        """A loop that leaves before its counter steps, and keeps the counter or where it was."""
        if scope.trips * 4 > self.most_trips:
            return None, scope
        rng, name, found = self.rng, self.fresh("n"), self.fresh("v")
        start = rng.choice(["0", "count % 3", f"np.int64({self.value(scope, 'uint8', depth=0)}) & 3"])
        inner = scope.plus(indices=[Index(name, range(4))])
        body = suite(f"if {self.condition(inner)}:", [f"{found} = {name}", "break"])
        body += self.assign(inner, 0)[0] or []
        loop = suite(f"while {name} {rng.choice(['< 4', '<= 3'])}:", [*body, f"{name} += {rng.choice([1, 1, 2])}"])
        results = [Variable(each, "int64") for each in rng.sample([name, found], rng.randint(1, 2))]
        return [f"{name}, {found} = np.int64({start}), np.int64(-1)", *loop], scope.plus(variables=results)

    def window(self, scope, _):
        """A loop over the neighbours of an index, which may add each to the iteration's own cell."""
        if not scope.parallel or scope.trips * 4 > self.most_trips:
            return None, scope
        rng, name, centre = self.rng, self.fresh("s"), self.rng.choice(scope.parallel)
        low, high, span = f"{centre.text} - {rng.choice(['1', 'count % 2'])}", f"{centre.text} + 2", centre.span
        if self.chance(0.5):
            low, high = f"max({low}, {span.start})", f"min({high}, {span.stop})"
        else:
            span = range(span.start - 1, span.stop + 1)
        inner = replace(scope.plus(indices=[Index(name, span, centre.axis)]), exits=(), trips=scope.trips * 4)
        return suite(f"for {name} in range({low}, {high}):", self.effects(inner, 1, 0)), scope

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
                return (suite(f"if {place.guard}:", [line]) if place.guard else [line]), scope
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

    def recur(self, scope, _):
        """A serial loop in which each cell follows from one that lies a step or two behind."""
        fields = [field for field in scope.readable if field.axes and all(field.shape) and not field.is_tally]
        if not fields or scope.trips > 4:
            return None, scope
        rng, name = self.rng, self.fresh("s")
        field = rng.choice(fields)
        axis, step, lag = rng.randrange(len(field.axes)), rng.choice([1, -1]), rng.choice([1, 1, 1, 2])
        cells, others = field.spans[axis][::step][lag - self.dares("index") :][:9], [*map(rng.choice, field.spans)]
        here, behind = (
            f"{rng.choice(field.names)}[{', '.join(at if n == axis else str(k) for n, k in enumerate(others))}]"
            for at in (name, f"{name} - {lag * step}")
        )
        value = self.value(scope.plus(indices=[Index(name, field.spans[axis])]), field.dtype, field.cell, 1)
        line = f"{here} = {behind} {'^' if field.dtype == 'bool' else '+'} {value}"
        return suite(f"for {name} in {cells}:", [line]), scope

    def tally(self, scope, _):
        """A serial loop that keeps a total of a row, which the compiler may make a parallel one."""
        fields = [field for field in scope.readable if field.axes and all(field.shape) and not field.cell]
        if not fields or scope.trips > 4:
            return None, scope
        rng, name = self.rng, self.fresh("s")
        field = rng.choice(fields)
        total, cells = Variable(self.fresh("v"), field.dtype), field.spans[-1][:40]
        cell = f"{field.names[0]}[{''.join(f'{rng.choice(span)}, ' for span in field.spans[:-1])}{name}]"
        forms = ["{0} ^ {1}", "{0} | {1}"] if field.dtype == "bool" else ["{0} + {1}", "{0} - {1}", "{1} - {0}"]
        update = rng.choice([*forms, "max({0}, {1})", "min({1}, {0})"]).format(total.name, cell)
        lines, inner = [f"{total.name} = {update}"], scope.plus(indices=[Index(name, cells)])
        if self.chance(0.5):
            lines = suite(f"if {self.condition(inner.plus(variables=[total] * self.chance(0.3)))}:", lines)
        start = f"{total.name} = {self.value(scope, field.dtype)}"
        return [start, *suite(f"for {name} in {cells}:", lines)], scope.plus(variables=[total])

    def anywhere(self, scope, field, choose=None):
        parts = []
        for axis, span in zip(field.axes, field.spans, strict=True):
            index = (choose or self.index)(scope, axis, span)
            is_free = field.boundary == "wrap" or self.dares("index")
            parts.append(index.text if is_free else self.confined(index, span))
        return ", ".join(parts)

    def far_flung(self, scope, axis, span):
        """An index, half the time one that jumps about, as those do that are logged."""
        index = self.index(scope, axis, span)
        if not scope.indices or self.chance(0.5):
            return index
        return Index(f"(np.int64({index.text}) * 7919 ^ {scope.indices[-1].text})", range(-(2**63), 2**63))

    def splat(self, scope, field, operator, value):
        """Updates of a few cells near one corner."""
        corner = [self.fresh("corner") for _ in field.axes]
        lines = []
        for name, axis, span in zip(corner, field.axes, field.spans, strict=True):
            index = self.far_flung(scope, axis, span)
            text = index.text if field.boundary == "wrap" else self.confined(index, span[:-2])
            lines.append(f"{name} = {text}")
        for _ in range(self.rng.randint(2, 4)):
            cell = ", ".join(f"np.int64({name}) + {self.rng.randrange(3)}" for name in corner)
            lines.append(self.update(f"{field.names[0]}[{cell}]", operator, value, field.cell))
        return lines

    def update(self, cell, operator, value, shape):
        """In one of its spellings. The operator may be `min=` or `max=`."""
        if (name := operator[:-1]) not in ("min", "max"):
            return f"{cell} {operator} {value}" if self.chance(0.6) else f"{cell} = {cell} {name} ({value})"
        forms = [f"{cell} = np.{name}imum({value}, {cell})", f"{cell} = {name}({cell}, {value})"]
        forms.append(f"if ({value}) {'<' if name == 'min' else '>'} {cell}: {cell} = {value}")
        return forms[0] if shape else self.rng.choice(forms)

    def reduce(self, scope, _):
        if not scope.reductions:
            return None, scope
        total, operator = self.rng.choice([*scope.reductions, scope.reductions[-1]])
        value = self.observed(scope, total.dtype, total.shape, self.rng.choice([0, 1, 2]))
        if operator == "*=":  # keeps a long product away from zero and infinity
            value = f"(1 + {value} / 512)" if is_float(total.dtype) else f"({value} | 1)"
        if operator in ("min", "max"):
            function = f"np.{operator}imum" if total.shape or self.chance(0.3) else operator
            return [f"{total.name} = {function}({total.name}, {value})"], scope
        return [f"{total.name} {operator} {value}"], scope

    def scatter(self, scope, _):
        if not scope.scattered:
            return None, scope
        field, operator = self.rng.choice(list(scope.scattered.items()))
        name, index = field.names[0], self.anywhere(scope, field, self.far_flung)
        shape = field.cell if operator.endswith("=") else ()
        if field.is_tally:
            value = cast(f"({self.observed(scope, 'int32', shape, 1)} & 7)", field.dtype, shape)
        else:
            value = self.observed(scope, field.dtype, shape, 1)
        if operator.endswith("=") and all(len(span) > 2 for span in field.spans) and self.chance(0.4):
            return self.splat(scope, field, operator, value), scope
        if operator.endswith("="):
            return [self.update(f"{name}[{index}]", operator, value, shape)], scope
        return [f"pt.atomic_{operator}({name}, ({index}{', 0' * len(field.cell)},), {value})"], scope
