"""What a tree means, in sets and dictionaries, with nothing taken from Plait."""

import itertools
from math import prod

import plait as pt


def tree_of(levels):
    tree = pt.root
    for kind, axes, sizes in levels:
        tree = getattr(tree, kind)(axes, sizes[0] if kind == "dynamic" else sizes)
    return tree


class Model:
    """Positions count from 0. A node is its level and the position divided by what that level's children span."""

    def __init__(self, levels):
        self.kinds = [kind for kind, _, _ in levels]
        letters = sorted({letter for _, axes, _ in levels for letter in axes})
        self.spans = [
            [prod(sizes[axes.index(a)] for _, axes, sizes in levels[n:] if a in axes) for a in letters]
            for n in range(len(levels) + 1)
        ]
        self.shape = tuple(self.spans.pop(0))
        self.sparse = [n for n, kind in enumerate(self.kinds) if kind != "dense"]
        self.axis = letters.index(levels[-1][1]) if self.kinds[-1] == "dynamic" else None
        self.nodes, self.values = {}, {}

    def node(self, p, level):
        return level, tuple(i // span for i, span in zip(p, self.spans[level], strict=True))

    def along(self, p, position):
        return (*p[: self.axis], position, *p[self.axis + 1 :])

    def is_active(self, p, level):
        above = [n for n in self.sparse if n <= level]
        return not above or self.node(p, above[-1]) in self.nodes

    def cells(self):
        return [p for p in itertools.product(*map(range, self.shape)) if self.is_active(p, self.sparse[-1])]

    def length(self, p):
        return sum(self.is_active(self.along(p, n), self.sparse[-1]) for n in range(self.shape[self.axis]))

    def activate(self, p, level):
        """Each node is kept with one of its cells."""
        for n in self.sparse:
            if n <= level:
                cells = [self.along(p, k) for k in range(p[self.axis] + 1)] if self.kinds[n] == "dynamic" else [p]
                self.nodes.update((self.node(cell, n), cell) for cell in cells)

    def write(self, p, value):
        self.activate(p, self.sparse[-1])
        self.values[p] = value

    def deactivate(self, p, level):
        if self.kinds[level] == "dynamic":
            doomed = {self.node(self.along(p, k), level) for k in range(self.shape[self.axis])}
        else:
            doomed = {self.node(p, level)}
        if doomed.isdisjoint(self.nodes):
            return
        self.nodes = {n: q for n, q in self.nodes.items() if n[0] < level or self.node(q, level) not in doomed}
        self.values = {q: value for q, value in self.values.items() if self.node(q, level) not in doomed}
        for parent in [n for n in self.sparse if n < level][-1:]:
            if not any(n[0] == level and self.node(q, parent) == self.node(p, parent) for n, q in self.nodes.items()):
                self.deactivate(p, parent)

    def clear(self):
        self.nodes, self.values = {}, {}
