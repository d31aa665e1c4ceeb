"""Python's integers are exact or raise, and in ordinary code that costs nothing inside a loop."""

import math

import numpy as np
import pytest

import plait as pt
from plait.runtime.watching import Mode

K = 0x9E3779B97F4A7C15
AVOGADRO = 602_214_076 * 10**15


def plain(values):
    return (
        [np.asarray(value).tolist() for value in values] if isinstance(values, tuple) else np.asarray(values).tolist()
    )


def assert_as_python(function, *arguments):
    ours, theirs = ([np.copy(a) if isinstance(a, np.ndarray) else a for a in arguments] for _ in range(2))
    with np.errstate(over="ignore"):
        assert plain(pt.kernel(function)(*ours)) == plain(function(*theirs))
    np.testing.assert_equal(ours, theirs)


def checks_in_loops(kernel, *arguments):
    """How many checks the front end has left inside loops. Those of indices come later."""
    specialisation, _ = kernel._specialise(arguments, Mode())
    loops = [op for op in specialisation.translation.function.body.walk() if op.name in ("for", "while", "parallel")]
    return len({op for loop in loops for op in loop.regions[0].walk() if op.name == "check"})


def test_constants_are_folded_exactly(target):
    def constants(x, moles):
        masked, is_below = x & (2**64 - 1), x < 2**64
        return moles * 6.022 * 10**23, 7**25 % 1013, masked, is_below, -(2**63), 10**30 // 10**28, 10**400 / 10**399

    assert_as_python(constants, -5, 2.5)
    assert_as_python(
        lambda: (math.factorial(25) // math.factorial(23), pow(3, 10**30, 1013), int(1e22) % 1000, 1 << 63)
    )
    assert_as_python(lambda x: (x * AVOGADRO, AVOGADRO % 1000, min(x, 10**30), float(10**23), x % 2**64 > 0), 0.5)
    assert_as_python(lambda n: (7**25 % n, n % 2**64, n > -(10**30), n != 2**70, 1e23 == 10**23), -1013)


@pytest.mark.parametrize(
    "source",
    [
        "10**10**10",
        "1 << 10**10",
        "math.factorial(10**10)",
        "math.comb(10**10, 10**9)",
        "math.perm(10**9)",
        "9**20_000 * 9**20_000",
    ],
)
def test_an_absurd_constant_is_refused(program, source):
    with pytest.raises(pt.CompileError, match="the limit is 65,536 bits"):
        pt.kernel(program(f"def f(): return ({source}) % 7").f)()


def test_the_largest_constant_is_taken(interpreter):
    assert_as_python(lambda: (2**65_535 % 1013, math.comb(10**10, 2) % 7, 1 ** (10**30), 0 << 10**30))


def test_a_huge_constant_cannot_meet_data(interpreter):
    with pytest.raises(pt.CompileError, match="does not fit in 64 bits"):
        pt.kernel(lambda x: int(x[0]) * 10**30)(np.ones(1))


def test_globals_that_outgrow_64_bits_are_constants(program, target):
    module = program("""
        BITS, SCALE = 64, 1.0
        def f(x): return (x * x & (1 << BITS) - 1) % 10**(BITS // 8), SCALE * 10**(BITS // 2)
    """)
    kernel = pt.kernel(module.f)
    for module.BITS, module.SCALE in [(64, 1.0), (64, 2.0), (40, 2.0)]:
        assert plain(kernel(10**15)) == plain(module.f(10**15))


EDGES = [0, 1, -1, 2, 3, 62, 64, 2**31, -(2**31) - 1, 3037000500, 2**62, -(2**62), 2**63 - 1, -(2**63)]
OPERATORS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // (b or 5),
    "<<": lambda a, b: a << b % 70,
    ">>": lambda a, b: a >> b % 70,
    "**": lambda a, b: a ** (b % 70),
    "2 **": lambda a, b: 2 ** (a % 70),
    "** 3": lambda a, b: a**3,
    "neg": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "* -3": lambda a, b: a * -3,
    "5 -": lambda a, b: 5 - a,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_is_exact_if_its_result_fits_and_otherwise_raises(machine, name):
    function = OPERATORS[name]

    @pt.kernel
    def in_lanes(a, b, out):
        for i in out:
            out[i] = function(int(a[i]), int(b[i]))

    alone, out = pt.kernel(function), np.zeros(9, np.int64)
    for a in EDGES:
        for b in EDGES:
            columns = [np.array([1] * 5 + [edge] + [1] * 3) for edge in (a, b)]
            if -(2**63) <= function(a, b) < 2**63:
                in_lanes(*columns, out)
                assert int(alone(a, b)) == int(out[5]) == function(a, b)
                continue
            with pytest.raises(OverflowError, match="does not fit in 64 bits"):
                alone(a, b)
            with pytest.raises(OverflowError, match="does not fit in 64 bits"):
                in_lanes(*columns, out)


def test_an_overflow_names_its_numbers_and_line(target):
    with pytest.raises(OverflowError, match=r"(?s)1000000000000 \* 1000000000000 does not fit.*a \* b % m"):
        pt.kernel(lambda a, b, m: a * b % m)(10**12, 10**12, 10**9 + 7)


def test_a_negative_shift_raises(target):
    for shift in (lambda a, b: a << b, lambda a, b: a >> b):
        with pytest.raises(ValueError, match="negative shift count"):
            pt.kernel(shift)(1, -1)


def test_low_bits_are_exact(target):
    def hashes(out, mask):
        for i in pt.grid(len(out)):
            out[i, 0] = i * K & 0xFFFFFFFF
            out[i, 1] = (i * K + 12345) % 2**20
            out[i, 2] = (i * K ^ i << 62) >> 16 & 0x7FFF
            out[i, 3] = i * 0x5851F42D4C957F2D & mask
            out[i, 4] = i * K & len(out) - 1

    assert_as_python(hashes, np.zeros((32, 5), np.int64), 1023)
    with pytest.raises(OverflowError):
        pt.kernel(hashes)(np.zeros((32, 5), np.int64), -8)
    assert_as_python(lambda a, b, mask: (a * b & mask, (a + 7) & -8, a & -a), 100, 3, -8)


def test_a_run_time_mask_may_stand_anywhere_and_a_modulus_be_a_power_of_two(target):
    def lcg(state, m):
        for _ in range(20):
            state = (state * 0x5DEECE66D + 11) % m
        return state

    def windows(n, m):
        total = m & n * K
        for bits in range(1, 9):
            total += n * K & (1 << bits) - 1
        return total

    assert_as_python(windows, 12345, 255)
    for m in (2**48, 2**31, 1013):
        assert_as_python(lcg, 5, m)
    with pytest.raises(OverflowError):
        pt.kernel(lcg)(5, 2**48 - 1)


def test_another_global_that_changes_leaves_the_low_bits_exact(program, target):
    module = program("""
        SHIFT, MASK, SPEED = 16, 0xFFFF, 1.0
        def f(n):
            h = 1
            for i in range(n):
                h = h * 0x5851F42D4C957F2D + i
            return (h >> SHIFT & MASK) * SPEED
    """)
    kernel = pt.kernel(module.f)
    for module.SPEED in (1.0, 2.0, 3.0):
        assert kernel(20) == module.f(20)
    assert len(kernel._specialisations) == 2


def test_64_bits_can_be_read_with_or_without_a_sign(target):
    def signed(x):
        h = int(x[0])
        return h - 2**64 if h >= 2**63 else h, (h ^ 2**63) - 2**63, max(-1, h % 7)

    for number in (3, 2**63, 2**64 - 155):
        assert_as_python(signed, np.array([number], np.uint64))
    assert_as_python(lambda x: int(x[0]) + 2**64 if x[0] < 0 else int(x[0]), np.array([-5]))
    assert_as_python(lambda n, k: (n - 1, n + k), 2**63, 3)


def test_what_is_pythons_on_one_path_neither_wraps_nor_is_rounded(target):
    with pytest.raises(OverflowError, match="64 bits"):
        pt.kernel(lambda n, x: max(n, x[0]) * n)(2**40, np.ones(1, np.int64))
    with pytest.raises(OverflowError, match="might be rounded"):
        pt.kernel(lambda x: max(-math.inf, x[0]))(np.array([2**53 + 1]))
    with pytest.raises(OverflowError):
        pt.kernel(lambda n: len(range(n, n + 2)))(2**63 + 3)


def test_a_cast_keeps_the_low_bits(target):
    @pt.kernel
    def casts(out):
        for i in pt.grid(len(out)):
            out[i] = np.uint32(i * K), np.int64(i * K) >> 40, np.uint64(i * i * K) >> 40

    casts(out := np.zeros((20, 3), np.int64))
    signed = [(i * K + 2**63) % 2**64 - 2**63 for i in range(20)]
    assert out.tolist() == [[i * K % 2**32, signed[i] >> 40, i * i * K % 2**64 >> 40] for i in range(20)]


def test_64_bit_hashes_in_python_integers(target):
    def fnv(data):
        h = 0xCBF29CE484222325
        for i in range(len(data)):
            h = (h ^ int(data[i])) * 0x100000001B3 & 2**64 - 1
        return h, h % 10, h >> 60, h & ~7

    def splitmix(seed):
        z = (seed + K) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        return z ^ z >> 31, (z >> 11) / 2**53

    def masked_at_the_end(data):
        h = 5381
        for i in range(len(data)):
            h = h * 33 + int(data[i])
        return h & 0xFFFFFFFF

    data = np.arange(200, 240, dtype=np.uint8)
    assert_as_python(fnv, data)
    assert_as_python(masked_at_the_end, data)
    assert_as_python(splitmix, -12345)


def test_int_of_a_uint64(target):
    large = np.array([2**63 + 5, 3, 10], np.uint64)
    assert_as_python(lambda h: (int(h[0]) % 10, int(h[0]) // 7, int(h[0]) + 1, int(h[1]) - int(h[2]), int(h[0])), large)


def test_numpy_takes_int_of_a_small_uint64_for_an_int64(target):
    assert_as_python(lambda h: (np.maximum(int(h[0]), -1) >> 1, np.array([int(h[0])]) - 5), np.array([3], np.uint64))


def test_int_of_a_uint64_shares_a_variable_with_minus_one(target):
    def last_small(h):
        found = -1
        for i in range(len(h)):
            found = int(h[i]) if h[i] < 5 else found
        return found, int(h[0]) if h[0] < 5 else -1

    assert_as_python(last_small, np.array([2**63 + 5, 3, 10], np.uint64))
    assert_as_python(last_small, np.array([7], np.uint64))


def test_beside_a_uint64_an_index_is_one(target):
    def mix(h):
        for i in range(len(h)):
            h[i] = (h[i] ^ i) * (len(h) + i) | 1 << 63 - i

    assert_as_python(mix, np.full(20, 2**64 - 3, np.uint64))
    with pytest.raises(OverflowError, match="-1 does not fit in uint64"):
        pt.kernel(lambda h: h[0] + (len(h) - 2))(np.ones(1, np.uint64))


def test_a_store_does_not_wrap_a_python_integer(target):
    @pt.kernel
    def number(out):
        for i in out:
            out[i] = i

    number(out := np.zeros(256, np.uint8))
    assert out.tolist() == list(range(256))
    with pytest.raises(OverflowError, match="256 does not fit in uint8"):
        number(np.zeros(300, np.uint8))


def test_a_path_that_is_not_taken_does_not_overflow(target):
    def guarded(x, out):
        for i in pt.grid(len(x)):
            n = int(x[i])
            out[i] = n * n if abs(n) < 10**9 else -1

    assert_as_python(guarded, np.array([5, 2**62, -7] * 7), np.zeros(21, np.int64))
    assert_as_python(lambda x: int(x) if math.isfinite(x) else -1, math.nan)


@pytest.mark.parametrize("loop", [range, pt.grid])
def test_totals_are_exact_or_raise(target, loop):
    def total(x):
        s = 0
        for i in loop(len(x)):
            s += int(x[i])
        return s

    def factorial(n):
        p = 1
        for i in loop(n):
            p *= i + 1
        return p

    assert_as_python(total, np.array([2**62, -(2**62), 5] * 50))
    assert_as_python(factorial, 20)
    with pytest.raises(OverflowError):
        pt.kernel(total)(np.full(150, 2**57))
    with pytest.raises(OverflowError):
        pt.kernel(factorial)(21)


def flatten(out, nx, ny, nz, shift):
    for i, j, k in pt.grid(nx, ny, nz):
        out[(i * ny + j) * nz + k + shift] = i * i + j * j + k * k


def count(x, out):
    seen = 0
    for i in range(len(x)):
        for j in range(i):
            if x[j] > x[i]:
                seen += 1
        out[i] = seen + 2 * i
    return seen


def bisect(x, out):
    for i in out:
        low, high = 0, len(x) - 1
        while low < high:
            middle = (low + high) // 2
            if x[middle] < i:
                low = middle + 1
            else:
                high = middle
        out[i] = low


def escape(x, out, limit):
    for i in out:
        k, z = 0, x[i]
        while k < limit and z < 100:
            z, k = z * z, k + 1
        out[i] = k * (limit - 1) + i


def roots(out):
    for i in out:
        k = 0
        while k * k <= i and i != 50:
            k += 1
        out[i] = k * k


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (roots, (np.zeros(9, np.int64),)),
        (flatten, (np.zeros(61, np.int32), 3, 4, 5, 1)),
        (count, (np.arange(9.0) % 4, np.zeros(9, np.int64))),
        (bisect, (np.arange(9.0), np.zeros(9, np.int64))),
        (escape, (np.arange(9.0) / 4, np.zeros(9, np.int32), 50)),
    ],
)
def test_ordinary_loops_have_no_checks_for_overflow(interpreter, function, arguments):
    assert checks_in_loops(pt.kernel(function), *arguments) == 0


def test_inputs_that_outgrow_the_premise_get_the_checks(target):
    def first_multiple(out, step, n):
        out[0] += 1
        for i in range(n):
            if i * step > 100:
                return i * step
        return -1

    kernel, out = pt.kernel(first_multiple), np.zeros(1, np.int64)
    assert checks_in_loops(kernel, out, 7, 1000) == 0
    calls = [(7, 1000)] * 3 + [(2**40, 2**62), (7, 1000), (2**62, 2**62)]
    assert [kernel(out, step, n=n) for step, n in calls] == [105] * 3 + [2**40, 105, 2**62]
    assert out[0] == len(calls)
    with pytest.raises(OverflowError):
        kernel(out, -(2**62), n=5)


def test_comparisons_of_python_numbers_add_up(target):
    def neighbours(out, x):
        n, m = out.shape
        for i, j in pt.grid(n, m):
            out[i, j] = (i > 0) + (i < n - 1) + (j > 0) + (j < m - 1) + math.isnan(x) + math.isinf(x) - (not i)
        for p in pt.grid(n, m):
            out[p] += (p[0] > 0) + (p[1] > 0) + (np.sqrt(2.0) > 1) * ((np.add(p[0], 1) > 0) + (x > 0))

    assert_as_python(neighbours, np.zeros((3, 4)), np.float32(np.inf))


@pytest.mark.parametrize("source", ["~(n > 0)", "~True", "~math.isnan(x)", "~(float(x) > 0 and x > 0)"])
def test_a_python_bool_cannot_be_inverted(program, source):
    with pytest.raises(pt.CompileError, match="Write `not`"):
        pt.kernel(program(f"def f(n, x): return {source}").f)(1, np.float32(1))


def test_bools_that_may_or_may_not_add_up_are_refused(interpreter):
    with pytest.raises(pt.CompileError, match="Python's on some paths"):
        pt.kernel(lambda n, x: (float(x) > 0 or x > 0) + (n > 1))(2, np.float32(1))


def test_isinstance_sees_pythons_types(target):
    def kinds(x):
        for i in range(1):
            return tuple(isinstance(v, int) for v in (i, len(x), int(x[0]), i > 0, x[0], np.abs(i), x[0].item()))
        return (False,) * 7

    assert_as_python(kinds, np.ones(1, np.int64))


@pytest.mark.parametrize("convert", [int, round, math.floor, math.ceil, math.trunc])
def test_a_float_that_is_no_integer_raises(target, convert):
    @pt.kernel
    def cells(x, out):
        for i in x:
            out[i] = convert(x[i])

    x, out = np.linspace(-4, 4, 17, dtype=np.float32) * np.float32(1e9 + 0.5), np.zeros(17, np.int64)
    cells(x, out)
    assert out.tolist() == [convert(value) for value in x.tolist()]
    for x[5], error in [(np.nan, ValueError), (-np.inf, OverflowError), (1e19, OverflowError)]:
        with pytest.raises(error, match="cannot convert float"):
            cells(x, out)


def test_a_python_integer_and_a_python_float_compare_exactly(target):
    for n, x in [(2**53 + 1, 2.0**53), (2**63 - 1, 2.0**63), (-(2**63), -(2.0**63)), (3, 3.0), (2**62, math.nan)]:
        assert_as_python(lambda n, x: (n == x, n < x, n > x, x <= n, x == 10**23, x > 10**23), n, x)
    assert_as_python(lambda x: (x == 10**23, x < 10**23, x >= 10**23), 1e23)


def test_round_is_pythons(target):
    assert_as_python(lambda x, n: (round(x, 2), round(n, -1), round(n + 10, -1), round(-n, -2)), 2.675, 10**17 + 15)


def test_the_integer_functions_of_math_take_data(target):
    def of_pair(x):
        a, b = x[0], x[1]
        return math.gcd(a, -b, 60), math.lcm(a, b), math.comb(a, b), math.perm(a, b % 5), math.factorial(b % 21)

    pairs, root = pt.kernel(of_pair), pt.kernel(lambda x: math.isqrt(x[0]))
    for pair in (0, 0), (12, 18), (18, 12), (66, 33), (7, 0), (40, 20):
        assert pairs(np.array(pair)) == of_pair(pair)
    for n in 0, 1, 3, 4, 2**63 - 1, 3037000499**2, 3037000499**2 - 1, (2**26 + 1) ** 2 - 1:
        assert root(np.array([n])) == math.isqrt(n)
    with pytest.raises(OverflowError):
        pairs(np.array([70, 35]))
    with pytest.raises(ValueError, match="negative"):
        pairs(np.array([-1, 2]))


def test_pythons_bools_can_be_told_by_is(target):
    for n in 3, 30:
        assert_as_python(lambda x, n: ((n > 5) is True, (n > 5) is not False, bool(x[0] > n) is (n < 0)), np.ones(9), n)
