"""Bank conflicts, coalescing and swizzles against a simulation of every byte."""

from itertools import product

import pytest

from plait import LayoutError
from plait.layout import Layout, Swizzle, bank_conflicts, coalescing, composition, find_swizzle, make_layout
from tests.layout.oracle import placed, random_layout, read, seeded, table


def by_thread(access):
    offsets, threads = table(access), access[0].size
    return [offsets[thread::threads] for thread in range(threads)]


def vector(access, itemsize):
    rows = by_thread(access)
    for width in (16, 8, 4, 2):
        groups = [row[k : k + width] for row in rows for k in range(0, len(row), width)]
        if width * itemsize <= 16 and all(g == list(range(g[0], g[0] + width)) and g[0] % width == 0 for g in groups):
            return width
    return 1


def simulate(access, itemsize):
    """The worst conflict and the coalescing."""
    rows, width = by_thread(access), vector(access, itemsize)
    ways, used, fetched = 1, 0, 0
    for warp, value in product(range(0, len(rows), 32), range(0, len(rows[0]), width)):
        touched = [range(row[value] * itemsize, (row[value] + width) * itemsize) for row in rows[warp : warp + 32]]
        used += len(set().union(*touched))
        fetched += 32 * len({byte // 32 for span in touched for byte in span})
        phase = min(32, 128 // (width * itemsize))
        for first in range(0, len(touched), phase):
            words = {byte // 4 for span in touched[first : first + phase] for byte in span}
            ways = max(ways, *(sum(word % 32 == bank for word in words) for bank in range(32)))
    return ways, used / fetched


def random_access(rng):
    threads = random_layout(rng, (0, 1, 2, 4, 8, 16, 32, 33, 64, 72, -8), sizes=(2, 4, 5, 8, 32), most=2, limit=64)
    values = Layout((rng.choice([1, 2, 3, 4, 8, 16]), rng.randint(1, 3)), (rng.choice([1, 1, 2]), rng.choice([8, 128])))
    return make_layout(threads, values)


def test_against_the_simulation():
    for rng in seeded(150):
        access = placed(random_access(rng), rng.choice([0, 0, 2, 16]), rng.choice([None, Swizzle(2, 3, 3)]))
        itemsize = rng.choice([1, 2, 4, 8, 16])
        found = bank_conflicts(access, itemsize=itemsize), coalescing(access, itemsize=itemsize)
        assert found == simulate(access, itemsize), (access, itemsize)


@pytest.mark.parametrize(
    ("access", "itemsize", "ways", "efficiency"),
    [
        ("32:1", 4, 1, 1.0),
        ("32:2", 4, 2, 0.5),
        ("32:32", 4, 32, 0.125),
        ("32:33", 4, 1, 0.125),
        ("32:0", 4, 1, 0.125),
        ("32:1", 8, 1, 1.0),
        ("(32,4):(4,1)", 4, 1, 1.0),
        ("(32,8):(8,1)", 4, 2, 0.5),
        ("(32,8):(64,1)", 2, 8, 0.5),
        ("(32,8):(72,1)", 2, 1, 0.5),
        (f"(32,(4,{2**40})):(4,(1,128))", 4, 1, 1.0),
    ],
)
def test_textbook_accesses(access, itemsize, ways, efficiency):
    assert bank_conflicts(read(access), itemsize=itemsize) == ways
    assert coalescing(read(access), itemsize=itemsize) == efficiency


def test_found_swizzles_free_every_access_and_keep_vectors():
    needed = 0
    for rng in seeded(60):
        accesses, itemsize = [random_access(rng) for _ in range(rng.randint(1, 2))], rng.choice([2, 4])
        try:
            swizzle = find_swizzle(*accesses, itemsize=itemsize)
        except LayoutError:
            assert max(simulate(access, itemsize)[0] for access in accesses) > 1
            continue
        needed += swizzle.bits > 0
        for access in accesses:
            assert simulate(composition(swizzle, access), itemsize)[0] == 1
            assert vector(composition(swizzle, access), itemsize) == vector(access, itemsize)
    assert needed > 10


def test_the_usual_swizzles():
    assert find_swizzle(read("(32,8):(8,1)"), read("((8,4),8):((64,8),1)"), itemsize=2) == Swizzle(3, 3, 3)
    assert find_swizzle(read("(32,32):(1,32)"), read("32:32"), itemsize=4) == Swizzle(5, 0, 5)
    with pytest.raises(LayoutError, match="vectors of 4 elements whole"):
        find_swizzle(read("(32,4):(4,1)"), read("32:32"), itemsize=4)


def test_bad_accesses():
    with pytest.raises(LayoutError, match="1, 2, 4, 8 or 16"):
        bank_conflicts(Layout(32), itemsize=3)
    with pytest.raises(LayoutError, match=r"no \(thread, value\)"):
        coalescing(Layout((0, 4)), itemsize=4)
    with pytest.raises(LayoutError, match="one thread block"):
        bank_conflicts(Layout(2**40), itemsize=4)
    with pytest.raises(LayoutError, match="already swizzled"):
        find_swizzle(Layout(32, swizzle=Swizzle(1, 1, 1)), itemsize=4)
