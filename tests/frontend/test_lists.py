"""Lists give what they give in Python. A change that another name would show is refused."""

import random
from functools import partial

import numpy as np
import pytest

import plait as pt
from tests.frontend.test_arrays import as_python, given_to, integers

DIGITS = integers(100, below=10)
PROGRAMS = []
given = partial(given_to, PROGRAMS)


@given(DIGITS)
def swapped_rows(x):
    previous, current = [0, 0, 0], [0, 0, 0]
    for v in x:
        current[0], current[1] = previous[1] + v, previous[0]
        previous, current = current, previous
    return previous, current


@given(DIGITS)
def frontier(x):
    last, depth = [0], 0
    while last and depth < 5:
        following = []
        for k in last:
            following += [x[k], k + 1]
        last, depth = following, depth + 1
    return last


@given(DIGITS)
def methods_of_a_long_list(x):
    a = list(x)
    taken = a.pop(0), a.pop(-3), a.pop()
    for place, item in ((4, 77), (-2, 78), (1000, 79), (-1000, 80)):
        a.insert(place, item)
    a.remove(77)
    a.reverse()
    b, c = a.copy(), a + [1] + a[:3]
    a.sort()
    b.sort(reverse=True)
    a.extend(x[: x[0]])
    a.extend(range(x[1]))
    return taken, a, b, c, c.index(78), c.count(3), sorted(x)


@given(DIGITS)
def methods_of_a_short_list(x):
    a = [x[0], x[1], x[2]]
    a.insert(1, 5)
    first = a.pop(0)
    a.reverse()
    b = tuple(a)
    a.sort()
    if x[0] < 10:
        a.append(4)
    if x[1] > 30:
        a.clear()
    return a, b, first, tuple(sorted((x[3], x[0], x[2])))


@given(DIGITS)
def stack_that_is_read_before_it_has_a_type(x):
    stack, smaller = [], np.zeros(len(x), int)
    for i, v in enumerate(x):
        while stack and stack[-1][0] >= v:
            stack.pop()
        smaller[i] = stack[-1][1] if stack else -1
        stack.append((v, i))
    return smaller, sorted(stack, reverse=True), stack.index(stack[-1]), stack.count(stack[0])


@given(DIGITS)
def queue_that_only_shrinks(x):
    queue, number = [x[0], x[1], x[2]], 0
    while queue:
        number = number * 10 + queue.pop(0)
    return number


def large_ones(x):
    if len(x) > x[0] * 20:
        return []
    return [v for v in x if v > 4]


@given(DIGITS)
def lists_of_two_functions_meet(x):
    found = []
    for i in range(0, 90, 10):
        found.extend(large_ones(x[i:]))
    return found


@given(DIGITS)
def list_is_an_operand_of_its_own_change(x):
    a = list(x)
    a.append(a.pop(0))
    a.extend(a)
    return a


@given(integers(5000, below=10))
def rows_of_a_table(x):
    above, seen, rows = list(range(len(x) + 1)), [False] * len(x), [[0] * len(x) for _ in range(2)]
    for i in range(3):
        row = [i + 1] + [0] * len(x)
        for j in range(len(x)):
            row[j + 1] = min(above[j + 1] + 1, row[j] + 1, above[j] + (x[i] != x[j]))
            rows[1][j] += x[j]
        above, seen[x[i]] = row, True
    return above[-1], sum(seen), rows[0], rows[1]


@given(DIGITS)
def long_lists_compare_and_repeat(x):
    a = x.tolist()
    return (
        a == list(x),
        a != a[::-1],
        a[:2] == [x[0], x[1]],
        a[: x[0] * 0] == [],
        a < [10],
        a * 2,
        x.reshape(2, 50).tolist(),
    )


def double(items):
    for k in range(len(items)):
        items[k] *= 2


@given(DIGITS)
def every_name_sees_a_store_to_a_list_that_has_grown(x):
    a = []
    for v in x:
        a.append(v)
    b = a
    double(b)
    return a


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_as_python(target, function, args):
    as_python(function, *args)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("a.pop(len(x))", IndexError),
        ("a.remove(10)", ValueError),
        ("a.clear(); a.pop()", IndexError),
        ("none.pop()", IndexError),
    ],
)
def test_errors_are_pythons(target, program, statement, error):
    with pytest.raises(error):
        pt.kernel(program(f"def f(x):\n a, none = list(x), []\n {statement}").f)(DIGITS)


HELPERS = """
WEIGHTS = [1, 2]
def pick(a, b, first):
    if first:
        return a
    return b
def take(items):
    return items.pop()
"""


@pytest.mark.parametrize("start", ["[1, 2]", "list(x)"])
@pytest.mark.parametrize(
    "body",
    [
        "b = a\n for v in x: a.append(v)",
        "b = a\n for v in x: a[0] += v; a.pop(); a.append(v)",
        "b = a\n a.pop()",
        "if x[0] < 10: b = a\n a.append(7)",
        "c = a if x[0] < 10 else b\n c.append(7)",
        "for v in x:\n  a.append(v)\n  if v > 3: b = a",
        "c = pick(a, b, x[0] < 10)\n a.append(5)\n b = c",
        "take(a)",
        "c = ([5, 6], b)[x[0] // 10 + 1]\n b[0] = 7\n b = c",
        "c = b if x[0] < 10 else a\n c[0] = 7",
        "b = a, a.pop()",
        "c = WEIGHTS\n c[0] = 5",
    ],
)
def test_a_change_that_another_name_would_show_is_refused(interpreter, program, start, body):
    module = program(f"{HELPERS}def f(x):\n a, b = {start}, [3, 4]\n {body}\n return a, b")
    with pytest.raises(pt.CompileError, match=r"another name|passed as a copy|cannot assign into `c`"):
        pt.kernel(module.f)(DIGITS)


def random_block(pick, depth):
    lines = []
    for _ in range(pick((1, 2, 3))):
        a, b, c = (pick("abc") for _ in range(3))
        test, item = f"x[{pick(range(9))} + n % 7] > 4", f"x[{pick(range(9))}]"
        if depth and pick((True, False)):
            head = pick((f"if {test}:", f"if {test}:", "for v in x[:x[1] % 4]:", "for v in range(2):"))
            lines += [head, *(f"    {line}" for line in random_block(pick, depth - 1))]
        else:
            moves = (
                f"{a} = {b}",
                f"{a}, {b} = {b}, {a}",
                f"{a} = {b} if {test} else {c}",
                f"{a} = pick({b}, {c}, {test})",
            )
            new = f"{a} = list({b})", f"{a} = [n, {item}]", f"{a} = {b}[:]", f"n += {a}[0] + len({b})"
            changes = f"{a}.append({item})", f"{a}[0] += 1", f"{a}[-1] = n", f"{a}.reverse()", f"{a} += [n]"
            lines.append(pick((*moves, *new, *changes)))
    return lines


def check_random_programs(program, seeds):
    accepted = 0
    for seed in seeds:
        pick = random.Random(seed).choice
        lines = [
            "a, b, c, n = [1, 2], [3, 4], [v for v in x if v > 0], 0",
            *random_block(pick, 2),
            *random_block(pick, 2),
        ]
        body = "".join(f"    {line}\n" for line in [*lines, f"return n, {pick(('a', 'a, b', 'a, b, c'))}"])
        try:
            as_python(program(f"{HELPERS}def f(x):\n{body}").f, integers(17 + seed % 50, below=10))
            accepted += 1
        except pt.CompileError:
            pass
        except Exception as error:
            error.add_note(body)
            raise
    assert accepted > len(seeds) // 3


def test_random_programs_are_right_or_refused(interpreter, program):
    check_random_programs(program, range(60))
