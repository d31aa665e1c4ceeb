"""Gradients on every layout and boundary, on sparse fields, and on any number of threads."""

import numpy as np
import pytest

import plait as pt
from plait import vector
from plait.layout import Swizzle, column_major, composition, row_major
from tests.derivatives.support import as_array, check, numbers

pytestmark = pytest.mark.slow

SHAPE = (8, 16)
LAYOUTS = {
    "rows": SHAPE,
    "columns": column_major(SHAPE),
    "tiles": pt.root.dense("ij", (2, 4)).dense("ij", 4),
    "swizzled": composition(Swizzle(2, 0, 4), row_major(SHAPE)),
}


def filled(layout, cell=(), seed=0, **options):
    field = pt.field(layout, (np.float64, cell), **options)
    field[...] = numbers(*field.shape, *cell, seed=seed)
    return field


def diffused(u, conductivity):
    v = u.copy()
    for _ in range(3):
        for i, j in u:
            v[i, j] = u[i, j] + 0.1 * conductivity[i, j] * (u[i - 1, j] * u[i + 2, j + 1] - u[i, j - 1] ** 2)
        u, v = v, u
    total = 0.0
    for i, j in u:
        total += np.sum(u[i, j] ** 2) * (1 + i - 0.3 * j)
    return total


@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
def test_a_stencil_has_the_same_bits_in_every_layout(boundary):
    options = {"boundary": boundary, "origin": (-2, 3), "background": 0.5}
    expected = check(diffused, filled(SHAPE, **options), filled(SHAPE, seed=1, **options), compiled=True)
    for name in ["columns", "tiles"] if boundary == "wrap" else ["swizzled"]:
        u = filled(LAYOUTS[name], **options)
        gradients = pt.grad(diffused, (0, 1))(u, filled(LAYOUTS[name], seed=1, **options))
        assert [each.to_numpy().tobytes() for each in gradients] == [each.to_numpy().tobytes() for each in expected]
        assert (gradients[0].layout, gradients[0].origin, gradients[0][-9, -9] if boundary == "constant" else 0) == (
            u.layout,
            u.origin,
            0,
        )


def test_cells_of_vectors():
    check(diffused, filled((4, 5), (2,), boundary="clamp", planar=True), filled((4, 5)), compiled=True)


@pytest.mark.parametrize("boundary", ["error", "constant", "clamp", "wrap"])
def test_sampling_by_the_field_and_by_the_position(boundary):
    def f(x, points):
        total = 0.0
        for p in pt.prange(len(points)):
            total += pt.sample(x, points[p]) ** 2
        return total

    points = numbers(20, 2) * 4 - (2 if boundary == "error" else 3)
    check(f, filled((5, 5), boundary=boundary), points, compiled=True)


def test_a_sample_on_a_cell_has_the_slope_above_it():
    x = np.array([0.0, 1, 5, 6])
    assert [pt.grad(lambda at: pt.sample(x, at))(at) for at in (0.0, 1.0, 3.0)] == [1, 4, 1]


def test_an_array_keeps_its_order_and_may_have_any_strides():
    def f(x):
        x[1:] *= x[:-1]
        return (x.reshape(-1) * np.arange(x.size)).sum()

    whole = numbers(14, 12)
    expected = pt.grad(f)(whole[::-2, 1::3].copy())
    np.testing.assert_array_equal(pt.grad(f)(whole.copy()[::-2, 1::3]), expected)
    columns = pt.grad(f)(np.asfortranarray(whole[::-2, 1::3]))
    assert columns.flags.f_contiguous
    np.testing.assert_array_equal(columns, expected)


def test_each_element_of_a_broadcast_has_its_own_slope():
    x = np.broadcast_to(np.arange(40.0), (30, 40))
    np.testing.assert_array_equal(pt.grad(lambda x: (x.reshape(-1) ** 2).sum() + (x.T**2).sum())(x), 4 * x)


def test_tiles_of_vectors():
    def f(x, y):
        for i, j in pt.grid(range(0, 7, 4), range(0, 10, 8)):
            tile = vector.load(x, (i, j), (4, 8), fill=y[0, 0])
            vector.store(x, (i, j), tile * vector.reduce_add(tile))
        return (x * x * y).sum() / 1000

    check(f, numbers(7, 10), numbers(7, 10, seed=1), compiled=True)


def test_matmul_and_conv():
    def f(x, w, m):
        y = pt.conv(x, w, stride=(1, 2), padding=1)
        return pt.sum(np.sin(pt.matmul(y.reshape(-1, 5), m) / 10)) + pt.max(y)

    check(f, numbers(2, 4, 5, 2), numbers(5, 3, 2, 2), numbers(5, 6))


def test_records():
    particle = np.dtype([("x", np.float64, 2), ("kind", np.int32), ("mass", np.float64)])

    def f(particles):
        total = 0.0
        for p in pt.prange(particles.shape[0]):
            particles[p].x *= particles[p].mass
            total += particles[p].kind * (particles[p].x @ particles[p].x)
        return total

    records = np.zeros(9, particle)
    records["x"], records["kind"], records["mass"] = numbers(9, 2), np.arange(9), numbers(9)
    field = pt.field(9, particle)
    field[...] = records
    x, kind, mass = (records[name].copy() for name in particle.names)
    for gradient in (pt.grad(f)(records), pt.grad(f)(field).to_numpy()):
        np.testing.assert_allclose(gradient["x"], (2 * kind * mass**2)[:, None] * x)
        np.testing.assert_allclose(gradient["mass"], 2 * kind * mass * (x * x).sum(1))
        assert not gradient["kind"].any()


TREES = {
    "pointer": pt.root.pointer("ij", 4).dense("ij", 2),
    "bitmasked": pt.root.pointer("ij", 2).dense("ij", 4).bitmasked(),
}


def band(tree, count=1, cell=(), **options):
    fields = TREES[tree].place(*[(np.float64, cell)] * count, **options)
    fields = fields if count > 1 else (fields,)
    cells = np.nonzero(np.abs(np.subtract.outer(np.arange(8), np.arange(8))) < 2)
    for seed, field in enumerate(fields):
        field.activate(cells)
        field[field.active()] = numbers(len(field.active()[0]), *cell, seed=seed)
    return fields


def relaxed(u, v, steps=2):
    for _ in range(steps):
        for i, j in u:
            v[i, j] = np.sin(u[i - 1, j] * u[i, j + 1]) + u[i, j] * v[i, j] / 2
        for i, j in u:
            u[i, j] = v[i + 1, j] + v[i, j] ** 2 / 4
    return np.sum(pt.sum(u)) * np.sum(pt.max(v))


@pytest.mark.parametrize(("tree", "cell", "boundary"), [("pointer", (), "constant"), ("bitmasked", (2,), "wrap")])
def test_an_inactive_cell_is_a_constant(tree, cell, boundary):
    u, v = band(tree, 2, cell, background=0.7, boundary=boundary)
    gradient, _ = check(relaxed, u, v, compiled=True)
    assert gradient.layout == u.layout
    assert all(map(np.array_equal, gradient.active(), u.active()))
    assert not np.any(gradient[7, 0])


def test_sparse_fields_in_trees_of_their_own_with_inner_loops_and_scatters():
    def f(u, v, points, reach):
        for p in pt.prange(len(points)):
            v[p, p] += points[p] * u[p, 0]
        for i, j in u:
            for k in range(reach):
                v[i, j] = v[i, j] * np.cos(u[i + k, j]) + u[i, j]
        u.fill(2)
        return pt.sum(v) ** 2 / 100

    check(f, *band("bitmasked", boundary="clamp"), *band("bitmasked"), numbers(8), 3, compiled=True)


def test_checkpoints_of_sparse_fields():
    fields = [band("bitmasked", 2, boundary="constant") for _ in range(2)]
    expected = pt.grad(relaxed)(*fields[0], 12)
    assert pt.grad(relaxed, memory=5000)(*fields[1], 12).to_numpy().tobytes() == expected.to_numpy().tobytes()
    assert as_array(fields[0][0]).tobytes() == as_array(fields[1][0]).tobytes()


def test_a_function_may_not_change_which_cells_are_active():
    def by_store(u):
        for i, j in u:
            u[i, 7 - j] = 1
        return pt.sum(u)

    def by_method(u):
        u.deactivate((0, 0))
        return pt.sum(u)

    with pytest.raises(pt.CompileError, match=r"(?s)activates a cell of `u`.*u\[i, 7 - j\] = 1"):
        pt.grad(by_store)(*band("bitmasked"))
    with pytest.raises(pt.CompileError, match=r"(?s)which cells of `u` are active.*u.deactivate"):
        pt.grad(by_method)(*band("bitmasked"))


def test_the_bits_do_not_depend_on_the_threads():
    index = np.random.default_rng(0).integers(0, 5000, 200_000)

    def f(x, bins):
        for i in pt.prange(len(x)):
            y = x[i]
            while y > 0.6:
                y *= 0.8 * np.cos(bins[index[i]] / 9)
            x[i] = y * bins[index[i - i % 3]]
        return (x[1:] * x[:-1]).sum() * np.max(x)

    found, before = set(), pt.get_threads()
    try:
        for threads in (1, 2, 7):
            pt.set_threads(threads)
            gradients = pt.grad(f, (0, 1))(numbers(len(index)).astype(np.float32), numbers(5000).astype(np.float32))
            found.add(b"".join(each.tobytes() for each in gradients))
    finally:
        pt.set_threads(before)
    assert len(found) == 1


def test_the_neighbours_of_particles():
    def energy(x, index):
        total = 0.0
        for p in pt.prange(len(x)):
            for q in index.around(x[p]):
                total += ((x[p] - x[q]) ** 2).sum()
        return total

    x = numbers(200, 2)
    apart = x[:, None] - x
    expected = 4 * (apart * ((apart**2).sum(axis=2) <= 0.25**2)[..., None]).sum(axis=1)
    np.testing.assert_allclose(pt.grad(energy)(x, pt.neighbours(x, 0.25)), expected, atol=1e-12)


def test_lists_read_up_to_their_lengths():
    def squares(u):
        total = 0.0
        for i in pt.prange(3):
            for j in range(u.length(i)):
                total += u[i, j] ** 2
        return total

    u = pt.root.dense("i", 3).dynamic("j", 100).place(np.float64)
    for k in range(8):
        u.append(k % 2, 1.0 + k)
    np.testing.assert_array_equal(pt.grad(squares)(u).to_numpy(), 2 * u.to_numpy())


@pytest.mark.parametrize("boundary", ["clamp", "wrap"])
def test_an_empty_field_has_an_empty_gradient(boundary):
    def neighbours(u):
        total = 0.0
        for i in u:
            total += u[i + 1] * u[i - 1] * u[3]
        return total

    assert pt.grad(neighbours)(pt.field(0, np.float64, boundary=boundary)).shape == (0,)


def test_a_rule_reads_zeros_beyond_its_cotangent():
    def shifted(u):
        v = u.copy()
        for i in u:
            v[i] = 2 * u[i - 1]
        return v

    def backward(g, u):
        v = u.copy()
        for i in u:
            v[i] = 2 * g[i + 1]
        return (v,)

    ruled, u = pt.custom_vjp(shifted, backward), pt.field(6, np.float64, boundary="constant", background=7)
    assert pt.grad(lambda u: ruled(u).sum())(u).to_numpy().tolist() == [2, 2, 2, 2, 2, 0]
