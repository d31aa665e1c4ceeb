"""A light class behaves as the dataclass of the same definition does."""

import dataclasses
import itertools
import pickle
from dataclasses import field, replace

import pytest

from plait._lightclass import lightclass

OPTIONS = [
    dict(zip(("frozen", "eq", "slots"), flags, strict=True)) for flags in itertools.product((True, False), repeat=3)
]


def behaviour(decorator, **options):
    @decorator(**options)
    class Base:
        number: float
        words: tuple = field(default_factory=tuple)
        note: str = field(default="", compare=False, repr=False)

    @decorator(**options, kw_only=True)
    class Derived(Base):
        depth: int = 0

    nan = float("nan")
    values = [Base(1), Base(1.0, (), "other"), Base(1, ("a",)), Base(2), Derived(1), Derived(1, depth=1), (1, ())]
    values += [replace(values[0], number=2), replace(values[4], depth=1), Base(nan), Base(float("nan"))]
    distinct = None if Base.__hash__ is None else len(set(values))
    return [repr(a) for a in values], [(a == b, a != b) for a, b in itertools.permutations(values, 2)], distinct


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_prints_compares_and_hashes_as_a_dataclass(options):
    assert behaviour(lightclass, **options) == behaviour(dataclasses.dataclass, **options)


@lightclass
class Named:
    name: str

    def __repr__(self):
        return self.name

    def __hash__(self):
        return len(self.name)


def test_keeps_its_own_methods():
    assert (repr(Named("abc")), hash(Named("abc"))) == ("abc", 3)
    assert Named("abc") == Named("abc") != Named("xyz")


def test_survives_a_pickle():
    assert pickle.loads(pickle.dumps(Named("abc"))) == Named("abc")
