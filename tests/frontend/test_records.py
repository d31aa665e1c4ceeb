"""Structured arrays and fields, against NumPy on a record array."""

import pickle

import numpy as np
import pytest

import plait as pt

PARTICLE = np.dtype([("flag", "u1"), ("mass", "f4"), ("v", "f8", 3), ("cell", [("i", "i4"), ("j", "i2")])])


def particles(count=37):
    rng, records = np.random.default_rng(0), np.zeros(count, PARTICLE)
    records["mass"], records["v"], records["cell"]["i"] = rng.random(count), rng.random((count, 3)), np.arange(count)
    return records


def step(x):
    for p in pt.prange(len(x)):
        own = x[p]
        own.v[1] -= own["mass"]
        x[p].mass *= 2
        x[p]["v"] += 1
        x["flag"][p] = own.mass > 1
        x[p].cell.j = x[p].cell.i + 1
    x[0] = x[x.shape[0] - 1]
    x[1] = (1, 2.5, (1.0, 2.0, 3.0), (4, 5))
    x["mass"][2:5] += 1
    return x[3].v[2] + x[2:][1]["mass"]


MAKERS = {
    "array": lambda: np.zeros(37, PARTICLE),
    "wrapped": lambda: pt.asfield(np.zeros(37, PARTICLE)),
    "field": lambda: pt.field(37, PARTICLE, planar=True),
    "tiles": lambda: pt.field(pt.root.dense("i", 5).dense("i", 8), PARTICLE, shape=37),
    "sparse": lambda: pt.root.pointer("i", 5).bitmasked("i", 8).place(PARTICLE, shape=37),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_members_are_read_and_written_as_in_numpy(target, make):
    x, expected, kernel = make(), particles().view(np.recarray), pt.kernel(step)
    x[...] = particles()
    for _ in range(3):
        assert kernel(x) == step(expected)
    np.testing.assert_array_equal(np.asarray(x), expected)
    np.testing.assert_array_equal(np.asarray(pickle.loads(pickle.dumps(x))), expected)


def test_a_loop_gives_the_records_of_an_array_and_the_active_cells_of_a_field():
    @pt.kernel
    def masses(array, field):
        total = 0.0
        for k, record in enumerate(array):
            total += k * record.v[0]
        for p in field:
            field[p].mass += 1
        return total

    array, field = particles(), MAKERS["sparse"]()
    field[3].mass = 5
    assert masses(array, field) == pytest.approx(np.arange(37) @ array["v"][:, 0])
    assert (field[3].mass, field["mass"][4], field.active()[0].tolist()) == (6, 0, [3])


def test_a_record_from_python_is_a_view_and_a_background_fills_members():
    x = pt.field((2, 3), [("a", "f4"), ("b", "i4", 2)], background=(1.5, (2, 3)))
    record = x[1, 2]
    record["b"], x[0, 0] = (7, 8), record
    assert x["b"][1, 2].tolist() == [7, 8] and x[0, 0] == (1.5, (7, 8)) and x[0, 1] == (1.5, (2, 3))
    assert x[..., 1].b.shape == (2, 2)
    with pytest.raises(ValueError, match="no member 'c'"):
        x["c"]
    with pytest.raises(pt.CompileError, match="has no member"):
        pt.kernel(lambda x: x[0, 0].c)(x)


@pytest.mark.parametrize("layout", [(6, 8), pt.root.dense("ij", 2).dense("ij", (3, 4))], ids=["rows", "tiles"])
def test_a_planar_field_has_the_same_cells_and_contiguous_elements(layout):
    @pt.kernel
    def turn(x):
        for p in x:
            x[p] = x[p][::-1] + 1

    x, values = pt.field(layout, (np.float32, 5), planar=True, background=range(5)), np.arange(200.0).reshape(5, 8, 5)
    x[1:] = values
    turn(x)
    x = pickle.loads(pickle.dumps(x))
    np.testing.assert_array_equal(x[1:], values[..., ::-1] + 1)
    assert x[0, 3].tolist() == [5, 4, 3, 2, 1]
    assert x._store.image().view(np.float32)[:2].tolist() == [5, 5]


@pytest.mark.parametrize("value", [3, (1, 2.5, (1.0, 2.0, 3.0), (4, 5))])
def test_a_kernel_fills_a_field_of_records(target, value):
    field, expected = pt.field(5, PARTICLE), np.zeros(5, PARTICLE)
    pt.kernel(lambda x, value: x.fill(value))(field, value)
    expected[...] = value
    assert np.array_equal(field.to_numpy(), expected)
