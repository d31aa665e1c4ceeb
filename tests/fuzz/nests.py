"""Random nests of the kinds that the passes reorder, against plain Python: `python -m tests.fuzz.nests SEED COUNT`.

Some are just outside what may be reordered. The thresholds are lowered, so small arrays go the ways of large ones.
"""

import linecache
import os
import random
import textwrap
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import plait as pt
from plait.backend.cpu import pool
from plait.backend.cpu.targets import runnable
from plait.ir.machine import Version
from plait.ir.verify import verify
from plait.passes.core.tuning import Cpu, Fusion
from tests.fuzz.seeds import main
from tests.passes.watching import watching


def nested(heads, *lines):
    """Lines of code inside some loops."""
    return [*("    " * k + head for k, head in enumerate(heads)), *("    " * len(heads) + line for line in lines)]


def contraction(r):
    m, n, p = r.randint(12, 40), r.randint(32, 70), r.randint(8, 30)
    shape = r.choice(["box", "box", "lower", "upper"])
    m = n if shape != "box" else m
    outer = r.choice(["range", "pt.prange"])
    i = f"for i in {outer}({r.choice(['m', '1, m'])}):"
    j = f"for j in range({ {'box': r.choice(['n', '2, n - 1']), 'lower': 'i + 1', 'upper': 'i, n'}[shape] }):"
    k = f"for k in range({r.choice(['p', 'p', '1, p', 'p + 2' if r.random() < 0.2 else 'p', 'i % p'])}):"
    left, right = r.choice(["a[i, k]", "a[k, i]", "a[i, k] * v[k]"]), r.choice(["b[k, j]", "b[j, k]", "a[j, k]"])
    term = r.choice(["{0} * {1}", "({0} - {1}) * ({0} - {1})", "abs({0} - {1}) * v[j]", "v[i] * {0} * {1}"])
    term = term.format(left, right)
    if r.random() < 0.5:
        update = r.choice(
            [f"c[i, j] += {term}", f"c[i, j] = min(c[i, j], {term})", f"c[i, j] = c[i, j] - {term} + v[k]"]
        )
        heads = r.choice([[i, k, j], [i, j, k], *[[k, i, j]] * ("i %" not in k)])
        lines = nested(heads, update, *r.choice([[], [], [f"d[i, j] += {left}"], ["d[j, i] = c[i, j]"]]))
        if heads[0] is i and r.random() < 0.4:
            lines[1:1] = nested(
                ["", j], r.choice(["c[i, j] *= 3", "c[i, j] = v[i]", "d[0, j] += 1" * (outer == "range") or "pass"])
            )[1:]
    else:
        start = r.choice(["c[0, 0] * 0" * (outer == "range") or "v[j]", "c[i, j]", "v[i] + v[j]"])
        step = r.choice(
            [[f"s += {term}"], [f"s = max(s, {term})", f"t += {right}"], [f"if {left} > {right}:", "    s += 1"]]
        )
        ends = [
            "c[i, j] = s + t",
            "c[i, j] += s * v[i]",
            "c[i, j] = s; d[j, i] = t",
            "c[i, j] = c[j, i] = s" * (shape != "box"),
        ]
        lines = nested([i, j], f"s, t = {start}, v[0]", *nested([k], *step), r.choice(ends) or "c[i, j] = s")
    side = max(m, n, p)
    shapes = dict.fromkeys("abcd", (side, side)) | {"v": (side,)}
    return lines, shapes, {"m": m, "n": n, "p": p}


def time_loop(r):
    rank = r.choice([1, 2, 2, 3, 3])
    shape = tuple(r.randint(*{1: (60, 200), 2: (24, 50), 3: (14, 24)}[rank]) for _ in range(rank))
    radius, names, counters = r.choice([1, 1, 2]), "ijk"[:rank], [f"n{axis}" for axis in range(rank)]

    def sweep(target, sources):
        kind = r.choice(["statement", "grid", "range", "prange"])

        def at(name, shifts):
            if kind == "statement":
                slices = (f"{radius + s}:{n} - {radius - s}" for s, n in zip(shifts, counters, strict=True))
                return f"{name}[{', '.join(slices)}]"
            return f"{name}[{', '.join(f'{x} + {s}' for x, s in zip(names, shifts, strict=True))}]"

        still = [0] * rank
        terms = [at(r.choice(sources), [r.randint(-radius, radius) for _ in names]) for _ in range(r.randint(1, 4))]
        terms += r.choice([[], [], [at(target, still)], ["w[t]"], [at("g", still)]])
        if kind in ("statement", "range") and r.random() < 0.1:
            terms.append(at(target, [r.randint(-1, 1) for _ in names]))
        line = f"{at(target, still)} = ({' + '.join(terms)}) {r.choice(['- t', '* 1', '+ scale'])}"
        ranges = [f"range({radius}, {n} - {radius})" for n in counters]
        if kind == "grid":
            return nested([f"for {', '.join(names)} in pt.grid({', '.join(ranges)}):"], line)
        ranges[0] = ranges[0].replace("range", "pt.prange") if kind == "prange" else ranges[0]
        return nested(
            [f"for {x} in {each}:" for x, each in zip(names, ranges, strict=True)] * (kind != "statement"), line
        )

    def extra(name):
        point, face = (
            ", ".join(f"{n} // {r.randint(2, 3)}" for n in counters),
            ", ".join([":"] * r.randrange(rank) + ["{}"]),
        )
        choices = [
            f"{name}[{point}] += w[t]",
            f"seen[t] = {name}[{point}]",
            f"{name}[{face.format(0)}] = w[t]",
            "scale += 1",
        ]
        choices += (f"{name}[{face.format(to)}] = {name}[{face.format(of)}]" for to, of in ((0, 1), (-1, -2), (0, -2)))
        return r.sample(choices, r.choice([0, 0, 1, 2]))

    body = r.choice(
        [
            lambda: [*sweep("b", "a"), *extra("b"), "a, b = b, a"],
            lambda: [*sweep("b", "a"), *extra("b"), *sweep("a", "b"), *extra("a")],
            lambda: [*sweep("c", "ab"), *extra("c"), "a, b, c = b, c, a"],
            lambda: [*sweep("b", "a"), *sweep("c", "ab"), *sweep("a", "bc")],
        ]
    )()
    lines = [
        "scale = w[0]",
        *nested([f"for t in range({r.choice(['steps', '1, steps'])}):"], *body),
        f"a[{'0, ' * rank}] = scale",
    ]
    shapes = dict.fromkeys("abcg", shape) | {"w": (20,), "seen": (20,)}
    return lines, shapes, {"steps": r.randint(0, 12)} | dict(zip(counters, shape, strict=True))


def pipeline(r):
    rank = r.choice([1, 2, 2, 2, 3])
    shape = tuple(r.randint(*{1: (200, 900), 2: (30, 90), 3: (16, 30)}[rank]) for _ in range(rank))
    margins, lines = {"a": (0,) * rank, "b": (0,) * rank}, []

    def window(name, margin):
        starts = [r.randint(0, wanted - has) for wanted, has in zip(margin, margins[name], strict=True)]
        return f"{name}[{', '.join(f'{s}:{s} + n{k} - {margin[k]}' for k, s in enumerate(starts))}]"

    for number in range(r.randint(2, 5)):
        sources = [list(margins)[-1], *r.choices(list(margins), k=r.randint(0, 1))]
        margin = tuple(max(margins[name][k] for name in sources) + r.randint(0, 2) for k in range(rank))
        terms = [f"{r.randint(2, 5)} * {window(r.choice(sources), margin)}" for _ in range(r.randint(3, 7))]
        lines.append(f"t{number} = {' - '.join(terms)}")
        margins[f"t{number}"] = margin
        lines += ["b[1] = 7"] * (r.random() < 0.05)
    inside = ", ".join(f":n{k} - {margin[k]}" for k in range(rank))
    ends = [f"c[{inside}] = t{number}", f"c[{inside}] += t{number}", f"a[{inside}] = t{number}", f"return t{number}"]
    lines += r.choice(
        [ends[:1], ends[1:2], ends[2:3], ends[3:], [ends[0], "return t0"], [f"e[:, {inside}] *= t{number}"]]
    )
    return lines, dict.fromkeys("abc", shape) | {"e": (3, *shape)}, {f"n{k}": n for k, n in enumerate(shape)}


def scalar_loop(r):
    n, beyond = r.randint(20, 60), r.choice([0, 0, 0, 1, 2])
    step, shift = r.randint(1, 3), r.randint(0, 1)
    exit_ = r.choice([[], ["if x[k] > y[i] + 3:", "    break"], ["if x[k] == 2:", "    total += 1", "    break"]])
    work = r.choice(["total = total * 3 % 1000 + x[k]", "x[k] = x[k] + y[i]", f"x[k] = x[k + {shift}] - 1"])
    body = r.choice(
        [
            [
                "k = i",
                f"while k {r.choice(['<', '<='])} n - {2 - beyond}:",
                *nested([""], work, *exit_, f"k += {step}")[1:],
                "y[i] = k",
            ],
            [
                f"k = i + {beyond}",
                f"while k > {step} and x[k - 1] > y[i]:",
                f"    x[k] = x[k - {step}]",
                f"    k -= {step}",
                "total += k",
            ],
            nested([f"for k in range(i, n - 1 + {beyond}):"], *exit_, work),
            nested(["for k in range(n):"], f"d[i, k] = min(d[i, k], d[i, {r.choice(['i', '3', 'n - 1'])}] + x[k] - 2)"),
            nested(["for j in range(n):", "for k in range(n):"], "d[j, k] = min(d[j, k], d[j, i] + d[i, k] + 1)"),
            [
                f"best, where = y[i] + {r.randint(-5, 5)}, -1",
                *nested(
                    [
                        f"for k in range({r.choice(['n', 'i, n'])}):",
                        f"if abs(x[k] - y[i]) {r.choice(['<', '>', '<='])} best:",
                    ],
                    f"best, where = abs(x[k] - y[i]), {r.choice(['k', '2 * k + i', 'where + 1'])}",
                ),
                "d[i, 0], d[i, 1] = best, where",
            ],
        ]
    )
    lines = ["total = x[0]", *nested([f"for i in range(n - {r.randint(0, 1)}):"], *body), "return total"]
    return lines, {"x": (n,), "y": (n,), "d": (n, n)}, {"n": n}


FAMILIES = (contraction, time_loop, pipeline, scalar_loop)


@contextmanager
def as_if_large(r):
    small = {
        "least_tiled": 1,
        "slab_bytes": r.choice([4096, 2**17]),
        "block_rows": r.choice([8, 512]),
        "shortest_search": 8,
    }
    small |= {"least_time_tiled": 0, "time_tile_bytes": r.choice([2**16, 2**18, 2**20]), "trapezoid_slant": 2}
    small |= {
        "front_bytes": r.choice([1, 200, 2**15]),
        "search_chunks": r.choice([3, 512]),
        "inline_work": r.choice([1, 2**12]),
    }
    strips = {
        "least_strips": 0,
        "shortest_row": 0,
        "strip_bytes": r.choice([1, 2048, 2**18]),
        "halo_share": r.choice([1, 4]),
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(Cpu, **small))
        stack.enter_context(mock.patch.multiple(Fusion, **strips, recomputed_size=r.choice([0, 16])))
        stack.enter_context(mock.patch.dict(os.environ, PLAIT_CACHE="off", PLAIT_TARGET=r.choice(runnable())))
        stack.callback(pt.set_threads, pt.get_threads())
        stack.callback(pool.set_grain, pool.GRAIN)
        pt.set_threads(r.randint(1, 4))
        pool.set_grain(1)
        yield


def outcome(function, arrays, numbers):
    try:
        with np.errstate(all="ignore"):
            return [function(**arrays, **numbers), *arrays.values()]
    except IndexError:
        return IndexError


def check(seed, tally):
    r = random.Random(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    lines, shapes, numbers = family(r)
    source = f"def nest({', '.join([*shapes, *numbers])}):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
    name, names = f"<nest {seed}>", {"np": np, "pt": pt}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names)
    dtype, order = r.choice([np.float64, np.float32, np.int64]), r.choice("CCCF")
    twins = r.sample([key for key in shapes if shapes[key] == next(iter(shapes.values()))], 2)
    is_aliased = r.random() < 0.08 and "pt." not in source

    def arrays():
        rng = np.random.default_rng(seed)
        made = {key: np.asarray(rng.integers(1, 700, shape) / 70, dtype, order=order) for key, shape in shapes.items()}
        return made | {twins[0]: made[twins[1]]} if is_aliased else made

    def visit(function, stage):
        verify(function, stage)
        if isinstance(function, Version) and not function.is_planned:
            versions.append(function)

    versions, expected = [], outcome(names["nest"], arrays(), numbers)
    try:
        with as_if_large(r), watching(visit):
            got = outcome(pt.kernel(names["nest"]), arrays(), numbers)
        assert (got is IndexError) == (expected is IndexError), f"{got is IndexError=}"
        for ours, theirs in zip(got, expected, strict=True) if got is not IndexError else ():
            np.testing.assert_array_equal(ours, theirs)
    except Exception as error:
        error.add_note(f"seed {seed}, {np.dtype(dtype)}, {numbers}\n{source}")
        raise
    tally[f"{family.__name__}{', reordered' * bool(versions)}"] += 1


if __name__ == "__main__":
    main(check)
