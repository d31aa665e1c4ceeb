"""Layouts by brute force, sharing no code with the package, and the random layouts that the tests draw."""

import ast
import json
import random
from itertools import pairwise, product
from math import prod
from pathlib import Path

from plait.layout import Layout

DATA = Path(__file__).parents[1] / "data"


def cases(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def read(value):
    """A value of a case file: CuTe text, a list of such, or a number."""
    if isinstance(value, list):
        return tuple(map(read, value))
    if not isinstance(value, str):
        return value
    parts = [ast.literal_eval(part.replace(")", ",)")) for part in value.split(":")]
    return Layout(*parts) if len(parts) == 2 else parts[0]


def flat(nested):
    return [leaf for item in nested for leaf in flat(item)] if isinstance(nested, tuple) else [nested]


def leaves(layout):
    return list(zip(flat(layout.shape), flat(layout.stride), strict=True))


def essence(value):
    """A layout without the strides of its size-1 modes, which mean nothing."""
    if not isinstance(value, Layout):
        return value
    return value.shape, [stride for size, stride in leaves(value) if size != 1], value.offset, value.swizzle


def swizzled(swizzle, offset):
    """The swizzle, bit by bit."""
    if swizzle is None:
        return offset
    for bit in range(swizzle.base, swizzle.base + swizzle.bits):
        source, target = (bit + swizzle.shift, bit) if swizzle.shift > 0 else (bit, bit - swizzle.shift)
        offset ^= (offset >> source & 1) << target
    return offset


def table(layout):
    """Every offset, in the order of the indices."""
    terms = [[k * stride for k in range(size)] for size, stride in reversed(leaves(layout))]
    return [swizzled(layout.swizzle, layout.offset + sum(point)) for point in product(*terms)]


def at(layout, index):
    """The offset of any index: the last mode has no end, and as in C++ a negative index mirrors a positive one."""
    *inner, (_, last) = leaves(layout) or [(1, 0)]
    left, total = abs(index), 0
    for size, stride in inner:
        total, left = total + left % size * stride, left // size
    total += left * last
    return swizzled(layout.swizzle, layout.offset + (total if index >= 0 else -total))


def factorisations(n):
    if n == 1:
        yield ()
    for first in range(2, n + 1):
        if n % first == 0:
            yield from ((first, *rest) for rest in factorisations(n // first))


def layout_exists(offsets, sizes):
    """Whether a layout with the modes `sizes`, each split in any way, gives `offsets` up to a constant."""
    offsets = [offset - offsets[0] for offset in offsets]
    found = []
    for k, size in enumerate(sizes):
        line = offsets[:: prod(sizes[:k])][:size]
        for split in factorisations(size):
            strides = tuple(line[prod(split[:j])] for j in range(len(split)))
            if table(Layout(split, strides)) == line:
                found.append((split, strides))
                break
        else:
            return False
    return table(Layout(tuple(s for s, _ in found), tuple(d for _, d in found))) == offsets


def nested(rng, sizes, strides):
    """A shape and stride with the given leaves and random brackets."""
    if len(sizes) == 1 and rng.random() < 0.8:
        return sizes[0], strides[0]
    cuts = [0, *(k for k in range(1, len(sizes)) if rng.random() < 0.7), len(sizes)]
    parts = [nested(rng, sizes[a:b], strides[a:b]) for a, b in pairwise(cuts)]
    return tuple(part[0] for part in parts), tuple(part[1] for part in parts)


def random_layout(rng, strides=range(-4, 13), sizes=(1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8), most=4, limit=200):
    while prod(shape := rng.choices(sizes, k=rng.randint(1, most))) > limit:
        pass
    return Layout(*nested(rng, shape, rng.choices(strides, k=len(shape))))


def random_packing(rng, gaps=(1, 1, 1, 2, 3), **options):
    """A layout whose sorted strides each divide the next, with no offset twice."""
    shape = flat(random_layout(rng, **options).shape)
    strides, extent = [0] * len(shape), 1
    for k in rng.sample(range(len(shape)), len(shape)):
        strides[k] = extent * rng.choice(gaps)
        extent = strides[k] * shape[k]
    return Layout(*nested(rng, shape, strides))


def seeded(count, seed=0):
    """The same random generator, `count` times."""
    return [random.Random(seed)] * count


def placed(layout, offset=0, swizzle=None):
    return Layout(layout.shape, layout.stride, offset=offset, swizzle=swizzle)


def from_zero(layout):
    """The layout moved so that its lowest offset is 0."""
    return placed(layout, -min(table(layout)))
