""".npz files, and what both formats promise of failures."""

import io
import json
import zipfile
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import plait as pt
from plait.layout import Swizzle, composition
from tests.storage.test_masks import tiled

SAMPLE = Path(__file__).parents[1] / "data" / "checkpoints" / "version-2.npz"
"""`fields()`, as the first release with this format saved it. It must never be written again."""


def fields():
    density, speed = pt.root.pointer("ij", 3).bitmasked("ij", 4).place("f4", ("f2", 2), origin=-5, boundary="clamp")
    density[0, 1], speed[6, -5] = 1, (2, 3)
    density.attrs.update(
        {"step": 2**70, "dt": float("inf"), "unit": "kg/m³", "box": np.eye(2), "scale": np.float32(0.1)}
    )
    lists, records = pt.root.dense("i", 2).dynamic("j", 99).place("i8"), pt.field(3, [("a", "u1"), ("b", "f8", 2)])
    lists[1, :40], records[1] = np.arange(40), (1, (2, 3))
    swizzled = pt.field(
        composition(Swizzle(1, 0, 2), pt.Layout((4, 4))), (ml_dtypes.bfloat16, 2), background=(1, 2), planar=True
    )
    swizzled[1, 2] = 7
    array = np.arange(6).reshape(2, 3).T
    return {
        "density": density,
        "speed": speed,
        "lists": lists,
        "path": records,
        "file": swizzled,
        "array": array,
        "tiles": tiled()[0],
    }


def summary(x):
    x = pt.asfield(x)
    return repr(x), x.to_numpy().tobytes(), x.active(), x.attrs, [type(each) for each in x.attrs.values()]


@pytest.mark.parametrize("is_kept", [False, True], ids=["new", "kept sample"])
def test_fields_come_back_whole(tmp_path, is_kept):
    pt.save(tmp_path / "a.npz", **fields())
    loaded = pt.load(path := SAMPLE if is_kept else tmp_path / "a.npz")
    np.testing.assert_equal(
        {name: summary(x) for name, x in loaded.items()}, {name: summary(x) for name, x in fields().items()}
    )
    loaded["density"][3, 3] = 1
    assert loaded["speed"].is_active((3, 3))
    with np.load(path, allow_pickle=False) as archive:
        assert archive["array.store.values"].tolist() == [[0, 3], [1, 4], [2, 5]]


def volume():
    x = pt.root.pointer("ijk", 4).bitmasked("ijk", 8).place(np.float32)
    x[5:11, 3, 2:20] = np.arange(18)
    x.attrs["note"] = "text"
    return x


@pytest.mark.parametrize("name", ["a.npz", "a.vdb"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, name):
    pt.save(path := tmp_path / name, x=volume())
    before, bad = path.read_bytes(), volume()
    bad.attrs["callback"] = print
    with pytest.raises(TypeError, match="callback"):
        pt.save(path, x=volume(), y=bad)
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        pt.save(path, y=volume())
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "x", "error"),
    [
        ("a.vdb", np.ones((2, 2)), ValueError),
        ("a.vdb", np.ones((2, 2, 2), "u1"), TypeError),
        ("a.npy", np.ones(2), ValueError),
        ("no/a.npz", np.ones(2), OSError),
    ],
)
def test_what_cannot_be_saved_is_refused(tmp_path, name, x, error):
    with pytest.raises(error):
        pt.save(tmp_path / name, x=x)


@pytest.mark.parametrize(
    ("name", "method"), [("a.npz", None), ("a.vdb", "active values"), ("a.vdb", "zip"), ("a.vdb", "blosc")]
)
def test_a_damaged_file_loads_or_is_named_in_a_value_error(tmp_path, name, method):
    x, rng = volume(), np.random.default_rng(0)
    x.attrs["file_compression"] = method or ""
    pt.save(path := tmp_path / name, x=x)
    whole = np.fromfile(path, np.uint8)
    for size in (0, 5, *rng.integers(0, len(whole), 20)):
        whole[:size].tofile(path)
        with pytest.raises(ValueError, match=name):
            pt.load(path)
    for _ in range(150):
        data = whole.copy()
        data[rng.choice(np.r_[:700, np.flatnonzero(whole)], 2)] = rng.choice([0, 1, 127, 255], 2)
        data.tofile(path)
        try:
            assert all(each.nbytes < 2**25 for each in pt.load(path).values())
        except ValueError as error:
            assert name in str(error)


def test_an_archive_cannot_ask_for_more_than_it_holds_or_be_taken_for_ours(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.ones(3))
    with pytest.raises(ValueError, match=r"np\.load"):
        pt.load(path)
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": (2**50,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("plait.npy", header.getvalue())
    with pytest.raises(ValueError, match="size that its header gives"):
        pt.load(path)
    np.savez(path, plait=np.frombuffer(json.dumps({"version": 99, "parts": [{"dict": {}}]}).encode(), np.uint8))
    with pytest.raises(ValueError, match="newer Plait"):
        pt.load(path)
