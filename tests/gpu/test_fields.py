"""A dense field on a GPU behaves as it does on the CPU, and moves no more memory than it must."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait as pt
from plait.layout import Swizzle
from plait.storage import empty, find_gpu, restrided, span
from tests.storage import strategies as some
from tests.storage.strategies import DTYPES, assert_same, numbered, seeded
from tests.storage.test_indexing import keys

SHAPE = (5, 6, 4)
LAYOUTS = {
    "row-major": SHAPE,
    "reversed": pt.Layout(SHAPE, (1, -20, 5), offset=100),
    "far apart": pt.Layout(SHAPE, (7000, 1100, 3)),
    "tiled": pt.root.dense("ijk", 2).dense("kij", 3),
    "swizzled": pt.Layout((8, 8, 4), (4, 32, 1), swizzle=Swizzle(2, 2, 3)),
}
TILES = pt.root.dense("ij", 32).dense("ij", 8)
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def facts(x):
    return x.shape, x.cell, x.dtype, x.origin, x.layout, x._options


def memory_of(x):
    """The bytes of a field's span, straight from the driver."""
    low, high = span(x)
    find_gpu(x.device).download(image := np.empty(high - low, np.uint8), low)
    return image


def traffic(driver):
    """The bytes that went between the CPU and the GPU since the last time."""
    total = sum(call[3] for call in driver.called("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"))
    driver.calls.clear()
    return total


@seeded(60)
@given(layout=some.layouts(), dtype=some.dtypes, cell=some.cells, boundary=some.boundaries, data=st.data())
def test_a_new_field_is_that_of_the_cpu(gpu, layout, dtype, cell, boundary, data):
    options = {
        "shape": [data.draw(st.sampled_from([mode.size] * 4 + [mode.size - 1])) for mode in layout],
        "origin": data.draw(some.origins(layout.rank)),
        "background": data.draw(st.sampled_from([0, numbered(cell, dtype)])),
        "boundary": boundary,
    }
    x, model = (pt.field(layout, (dtype, cell), device=device, **options) for device in (gpu, "cpu"))
    assert (facts(x), x.nbytes, x.device) == (facts(model), model.nbytes, gpu)
    assert vars(x._type) == vars(model._type) | {"device": gpu}
    assert x._words[1:] == model._words[1:]
    assert repr(x) == f"{repr(model)[:-1]}, device='cuda')"
    assert_same(x.to_numpy(), model.to_numpy())
    assert_same(x.active(), model.active())

    x[...] = model[...] = numbered(x.shape + cell, dtype)
    assert_same(memory_of(x), model._store.image())
    for change in (lambda x: x.fill(numbered(cell, dtype)[::-1] if cell else 1), pt.Field.clear):
        change(x)
        change(model)
        assert_same(memory_of(x), model._store.image())


@seeded(60)
@given(layout=some.layouts(), dtype=some.dtypes, cell=some.cells, data=st.data())
def test_moving_and_copying_keep_layout_and_options(gpu, layout, dtype, cell, data):
    origin = data.draw(some.origins(layout.rank))
    model = pt.field(layout, (dtype, cell), origin=origin, background=1, boundary="constant")
    model[...] = values = numbered(model.shape + cell, dtype)
    x = model.to(gpu)
    assert x.to(gpu) is x.to("cuda:0") is x
    assert x.nbytes == model.nbytes
    twins = [x.to("cpu"), copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x.clear()
    assert [twin.device for twin in twins] == ["cpu", gpu, gpu, gpu]
    for twin in (model, *twins):
        assert (facts(twin), twin._words[1:]) == (facts(x), x._words[1:])
        assert_same(twin.to_numpy(), values)


@seeded(60)
@given(array=some.arrays())
def test_a_view_moves_with_its_strides(gpu, array):
    model = pt.asfield(array)
    if model._type.unit != array.itemsize:
        with pytest.raises(ValueError, match=f"no multiples of {array.itemsize}; copy the array first"):
            model.to(gpu)
        return
    x = model.to(gpu)
    assert x._words[1:] == model._words[1:]
    for twin in (x, x.to("cpu"), copy.copy(x), pickle.loads(pickle.dumps(x))):
        assert_same(twin.to_numpy(), array)
    assert copy.copy(x)._words[1:] == copy.copy(model)._words[1:]


@every_layout
@seeded(40)
@given(data=st.data(), cell=st.sampled_from([(), (3,)]), origin=some.origins(3))
def test_reads_and_writes_match_numpy(gpu, layout, data, cell, origin):
    x = pt.field(layout, ("i4", cell), shape=SHAPE, origin=origin, device=gpu)
    x[...] = model = -numbered(SHAPE + cell, np.int32)
    plain, shifted = data.draw(keys(model.shape, origin + (0,) * len(cell)))
    got = x[shifted]
    assert type(got) is type(model[plain])
    assert not got.flags.writeable
    assert_same(got, model[plain])
    x[shifted] = model[plain] = numbered(got.shape[data.draw(st.integers(0, got.ndim)) :], np.int32)
    assert_same(x.to_numpy(), model)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scattered_cells_of_every_dtype(gpu, dtype):
    x, model = pt.field(50_000, dtype, device=gpu), np.zeros(50_000, dtype)
    index = np.random.default_rng(0).integers(0, 50_000, 300).repeat(2)
    x[index] = model[index] = numbered(index.shape, dtype)
    assert_same(x.to_numpy(), model)
    assert_same(x[index[::2]], model[index[::2]])
    assert_same(x[int(index[0])], model[index[0]])


@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
def test_reads_outside_follow_the_boundary(gpu, boundary):
    model = pt.asfield(numbered((3, 4), "f4"), origin=(-1, 2), background=9, boundary=boundary)
    i, j = np.ogrid[-6:6, -3:9]
    assert_same(model.to(gpu)[i, j], model[i, j])
    with pytest.raises(IndexError, match="out of bounds"):
        pt.asfield(model.to(gpu), boundary="error")[2, 2]


def test_a_write_leaves_the_memory_between_the_cells_alone(gpu):
    flat, model = pt.field(400, "i2", background=-1, device=gpu), np.full(400, -1, "i2")
    for layout in (pt.Layout((6, 5), (60, 7), offset=3), pt.Layout(((2, 3), 5), ((2, 100), 11))):
        views = pt.asfield(flat, layout=layout), pt.asfield(model, layout=layout, background=-1)
        for change in (
            lambda x: x.fill(5),
            lambda x: x.__setitem__(..., numbered((6, 5), "i2")),
            lambda x: x.__setitem__(np.s_[1:4, ::-2], 7),
            lambda x: x.__setitem__(([0, 5], [4, 0]), (8, 9)),
            lambda x: pt.asfield(x, shape=(3, 2)).clear(),
        ):
            for view in views:
                change(view)
            assert_same(flat.to_numpy(), model)


@pytest.mark.parametrize(
    "options",
    [
        {"origin": (1, -2, 3), "boundary": "wrap"},
        {"cell": 1},
        {"shape": (2, 0, 3)},
        {"cell": 2, "shape": 3, "background": 4},
        {"layout": pt.Layout((4, 5), (-1, 6), offset=3)},
        {"layout": pt.root.dense("ij", 2).dense("ij", 3), "shape": (5, 6)},
        {"layout": pt.Layout((8, 8), (8, 1), swizzle=Swizzle(2, 0, 3))},
        {"layout": (0, 2)},
    ],
    ids=str,
)
def test_asfield_views_the_same_memory(gpu, options):
    array = numbered(SHAPE, "f8")
    whole = pt.asfield(array).to(gpu)
    x, model = pt.asfield(whole, **options), pt.asfield(array, **options)
    assert (facts(x), x.device) == (facts(model), gpu)
    assert_same(x.to_numpy(), model.to_numpy())
    x[...] = model[...] = -model.to_numpy()
    assert_same(whole.to_numpy(), array)


def test_asfield_refuses_what_it_does_on_the_cpu(gpu):
    with pytest.raises(pt.LayoutError, match="the buffer has 4 elements"):
        pt.asfield(pt.field(4, device=gpu), layout=5)
    with pytest.raises(pt.LayoutError, match="a tiled or sparse field is not"):
        pt.asfield(pt.field(TILES, device=gpu), layout=5)
    with pytest.raises(ValueError, match="several of its cells share memory"):
        pt.asfield(pt.field(4, device=gpu), layout=pt.Layout((4, 2), (1, 0))).fill(1)


@every_layout
@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_a_field_is_a_value(gpu, layout, dtype):
    values = numbered(SHAPE, "i4")
    source = pt.field(layout, "i4", shape=SHAPE, device=gpu)
    source[...] = values
    for device in (gpu, "cpu"):
        for x in (pt.field(each, dtype, shape=SHAPE, device=device) for each in (layout, SHAPE)):
            x[...] = source
            assert_same(x.to_numpy(), values.astype(dtype))
    x = pt.field((2, *SHAPE), dtype, device=gpu)
    x[1] = source
    assert_same(x.to_numpy(), np.stack([0 * values, values]).astype(dtype))
    x[...] = source
    assert_same(x.to_numpy(), np.stack([values, values]).astype(dtype))


def test_a_value_may_overlap_its_destination(gpu):
    x = pt.asfield(np.arange(8)).to(gpu)
    x[2:] = pt.asfield(x, shape=6)
    x[...] = x
    assert x.to_numpy().tolist() == [0, 1, 0, 1, 2, 3, 4, 5]


def test_an_array_of_a_field_is_a_copy_that_says_so(gpu):
    x = pt.field(3, background=2, device=gpu)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 1
    with pytest.raises(ValueError, match="this field is on cuda, so an array must be a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match="on cuda, so the CPU cannot share"):
        x.__buffer__(0)
    np.array(x)[0] = 1
    assert np.asarray(x).tolist() == [2, 2, 2]


def test_dense_trees_are_placed(gpu):
    mass, velocity = TILES.place("f4", ("f2", 2), background=1, device=gpu)
    assert (mass.device, velocity.device, velocity[200, 3].tolist()) == (gpu, gpu, [1, 1])


@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_an_empty_field_has_an_element_to_read(gpu, shape):
    for x in (pt.field(shape, "f8", device=gpu), pt.field(shape, "f8").to(gpu), empty(find_gpu(gpu), shape, DTYPES[4])):
        find_gpu(gpu).download(np.empty(1, "f8"), x._words[0])
        assert x.to_numpy().shape == shape


def test_a_large_background_is_right_to_the_last_cell(gpu):
    assert_same(
        pt.field(100_003, ("u1", 3), background=(1, 2, 3), device=gpu).to_numpy(),
        np.tile(np.uint8([1, 2, 3]), (100_003, 1)),
    )


@pytest.mark.parametrize("layout", [(256, 256), pt.Layout((256, 256), (1, 256)), TILES], ids=str)
def test_little_memory_crosses_the_bus(driver, layout):
    x = pt.field(layout, ("f8", 3), background=(1, 2, 3), device="cuda")
    assert traffic(driver) < x.nbytes // 20
    x.fill((4, 5, 6))
    assert traffic(driver) < x.nbytes // 20
    y = copy.copy(x)
    x.fill(0)
    x[...] = y
    assert traffic(driver) == 0
    x[7, 9, 1] = x[9, 7, 2]
    assert traffic(driver) == 16
    x[6:10, 6:10] = x[100:104, 200:204]
    x[[0, 255], [255, 0]] = x[[3, 250], [1, 2]]
    assert traffic(driver) < 2000


def test_a_field_moves_between_gpus(driver):
    x = pt.field(TILES, "i2", shape=(20, 30), origin=4, device="cuda:1")
    x[...] = values = numbered((20, 30), "i2")
    y = x.to("cuda")
    assert (x.device, x._type.device, y.device, facts(y)) == ("cuda:1", "cuda:1", "cuda", facts(x))
    assert_same(y.to_numpy(), values)
    y.clear()
    y[...] = x
    assert_same(y.to("cuda:1").to_numpy(), values)


def test_the_views_of_the_library(gpu):
    x = empty(find_gpu(gpu), (4, 6), np.dtype("i4"))
    assert (x.layout, x.device, x.nbytes, x._words[0] % 256) == (pt.Layout((4, 6), (6, 1)), gpu, 96, 0)
    x[...] = values = numbered((4, 6), "i4")
    address = x._words[0]
    turned, halves = restrided(x, 5, (3, 4), (-2, 6)), restrided(x, 2, (3,), (2,), np.dtype("i2"))
    assert (span(x), span(turned)) == ((address, address + 96), (address + 4, address + 96))
    del x
    assert_same(turned.to_numpy(), values[:, ::-2].T)
    assert halves.to_numpy().tolist() == [2, 3, 4]


def test_the_span_of_a_field_on_the_cpu():
    array = np.zeros((5, 7))[::-2, 1:5]
    assert span(pt.asfield(array)) == np.lib.array_utils.byte_bounds(array)
    tiled = pt.field(TILES)
    assert span(tiled) == np.lib.array_utils.byte_bounds(tiled._store._flat)
