"""Bad input gets a message that names the cause and says what to do."""

import numpy as np
import pytest

import plait as pt
from plait import LayoutError, root
from plait.storage import out_of_bounds

SPARSE = root.pointer("i", 4).dense("i", 2)
CHOICES = "use bool, int8 to int64, uint8 to uint64, float16, float32, float64 or ml_dtypes.bfloat16"

GOLDEN = [
    (lambda: pt.field(4, "float33"), TypeError, f"unknown dtype 'float33'; {CHOICES}"),
    (lambda: pt.asfield(np.array(["a"])), TypeError, f"unsupported dtype <U1; {CHOICES}"),
    (
        lambda: pt.asfield(np.zeros(2, np.dtype("f4").newbyteorder())),
        TypeError,
        f"the dtype {np.dtype('f4').newbyteorder().str} is byte-swapped; convert the array with .astype('float32')",
    ),
    (
        lambda: pt.asfield(b"ab")._check_writable("y"),
        ValueError,
        "cannot write to `y`: its memory is read-only. Pass a writable array, such as array.copy()",
    ),
    (
        lambda: pt.asfield(np.broadcast_arrays(np.zeros(1), np.zeros(3))[0])._check_writable("y"),
        ValueError,
        "cannot write to `y`: several of its cells share memory, as after broadcasting. "
        "Pass an array with a place for each cell",
    ),
    (
        lambda: root.pointer("i", 4).dense("ij", (8, 8, 8)),
        LayoutError,
        """cannot add dense("ij", (8, 8, 8)) to root.pointer("i", 4): """
        "give one size for all the axes, or 2, one for each",
    ),
    (
        lambda: pt.field((3, 4))[-1, 0],
        IndexError,
        "field[-1, 0] is out of bounds: field spans [0:3, 0:4]. A negative index does not count from the end",
    ),
]


@pytest.mark.parametrize(("attempt", "kind", "message"), GOLDEN)
def test_golden_messages(attempt, kind, message):
    with pytest.raises(kind) as caught:
        attempt()
    assert str(caught.value) == message


def test_out_of_bounds_shows_the_origin_and_the_cell():
    x = pt.field((3, 4), ("f4", 2), origin=(-1, 5))
    assert str(out_of_bounds("v", (-2, 5, 1), x)) == "v[-2, 5, 1] is out of bounds: v spans [-1:2, 5:9, 0:2]"


@pytest.mark.parametrize(
    ("attempt", "kind", "words"),
    [
        (lambda: root.dense("xy", 4), LayoutError, "letters from 'ijklmn'"),
        (lambda: root.dense("", 4), LayoutError, "letters from"),
        (lambda: root.dense(4, "i"), LayoutError, "letters from"),
        (lambda: root.dense("ii", 4), LayoutError, "only once"),
        (lambda: root.pointer("i", 0), LayoutError, "at least 1"),
        (lambda: root.pointer("i", 2.5), LayoutError, "integers"),
        (lambda: root.pointer("i", 2**40).dense("i", 2**40), LayoutError, "within 2"),
        (lambda: root.pointer("ijk", 2**20).place("f4"), MemoryError, "split its largest level"),
        (lambda: root.pointer("i", 2).dense("jk", 2**30).place("f4"), MemoryError, "split its largest level"),
        (lambda: SPARSE.layout, LayoutError, "has no layout"),
        (lambda: SPARSE.place(), TypeError, "needs a dtype"),
        (lambda: SPARSE.place("f4", border="wrap"), TypeError, "no option 'border'"),
        (lambda: SPARSE.place("f4", shape=9), LayoutError, "only trims"),
        (lambda: SPARSE.place("f4").activate(0, level=2), ValueError, "levels are 0 to 1"),
        (lambda: SPARSE.place("f4").is_active(0, level=-1), ValueError, "count from 0"),
        (lambda: SPARSE.place("f4").is_active((0, 0)), IndexError, "has 1 axes"),
        (lambda: SPARSE.place("f4").is_active(8), IndexError, "out of bounds"),
        (lambda: SPARSE.place("f4", boundary="clamp").activate(8), IndexError, "out of bounds"),
        (lambda: SPARSE.place("f4").dilate(-1), ValueError, "0 or more"),
        (lambda: pt.asfield(SPARSE.place("f4"), background=1), ValueError, "tree.place"),
        (lambda: pt.asfield(SPARSE.place("f4"), cell=1), LayoutError, "cannot change"),
        (lambda: pt.asfield(SPARSE.place("f4"), layout=(2, 4)), LayoutError, "flat buffer"),
        (lambda: pt.field((2**30, 2**30)), MemoryError, "tree with pointers"),
        (lambda: pt.field((2**70, 0)), LayoutError, "2\\*\\*60"),
        (lambda: pt.field((3, -1)), LayoutError, "-1"),
        (lambda: pt.field(2.5), TypeError, "2.5"),
        (lambda: pt.field("8:1"), TypeError, "Layout.parse"),
        (lambda: pt.field(np.zeros((2, 2))), TypeError, "asfield"),
        (lambda: pt.field(4, complex), TypeError, "vector cell"),
        (lambda: pt.field(4, ("f4", (0,))), ValueError, "holds nothing"),
        (lambda: pt.field(4, device="tpu"), ValueError, "not available"),
        (lambda: pt.field(4).to("gpu"), ValueError, "not available"),
        (lambda: pt.field(4, boundary="mirror"), ValueError, "use 'error', 'constant'"),
        (lambda: pt.field(4, origin=(1, 2)), LayoutError, "one integer for each axis"),
        (lambda: pt.field(4, origin=0.5), TypeError, "must be an integer"),
        (lambda: pt.field(4, origin=2**62), LayoutError, "within 2"),
        (lambda: pt.field(4, "u1", background=-1), OverflowError, "background -1"),
        (lambda: pt.field(4, background=(1, 2)), ValueError, "one cell"),
        (lambda: pt.field(4)[:-1], IndexError, "does not count from the end"),
        (lambda: pt.field(4)[::0], ValueError, "zero"),
        (lambda: list(pt.field(4, boundary="wrap")), TypeError, "only a kernel"),
        (lambda: pt.Field((4, 4), "f4"), TypeError, "plait.field"),
        (lambda: pt.asfield([1, 2]), TypeError, "np.array"),
        (lambda: pt.asfield(np.ma.zeros(2)), TypeError, "mask"),
        (lambda: pt.asfield(np.zeros(4), cell=2), ValueError, "from 0 to 1"),
        (lambda: pt.asfield(np.zeros(4), layout=pt.Layout(4, -1)), LayoutError, "offset=3"),
        (lambda: pt.asfield(np.zeros((4, 4)).T, layout=pt.Layout(16)), LayoutError, "flat buffer"),
    ],
)
def test_bad_input(attempt, kind, words):
    with pytest.raises(kind, match=words):
        attempt()
