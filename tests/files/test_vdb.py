""".vdb files, against OpenVDB itself in both directions."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import plait as pt

PYTHON = "/usr/bin/python3"
POINTS = np.concatenate(
    [np.random.default_rng(0).integers(-reach, reach, (700, 3)) for reach in (12, 25, 60, 160)]
    + [[[5000, 9, 9], [21] * 3, [22] * 3]]
)


@pytest.fixture(scope="module")
def openvdb():
    if (
        not Path(PYTHON).exists()
        or subprocess.run([PYTHON, "-I", "-c", "import pyopenvdb"], capture_output=True).returncode
    ):
        pytest.skip("needs Debian's python3-openvdb")
    script = Path(__file__).with_name("openvdb_peer.py")
    return lambda *arguments: (
        subprocess.run([PYTHON, "-I", script, *arguments], stdout=subprocess.PIPE, check=True).stdout
    )


@pytest.fixture(scope="module")
def theirs(openvdb, tmp_path_factory):
    openvdb("make", path := tmp_path_factory.mktemp("vdb") / "theirs.vdb")
    return path


def agree(openvdb, path, fields):
    grids = json.loads(openvdb("probe", path, json.dumps(POINTS.tolist())))
    grids = dict(zip(sorted(fields), grids, strict=True))
    for name, field in fields.items():
        grid = grids[name]
        x, (values, active) = pt.asfield(field, boundary="constant"), zip(*grid["cells"], strict=True)
        np.testing.assert_array_equal(x[tuple(POINTS.T)], values)
        np.testing.assert_array_equal(x.is_active(tuple(POINTS.T)), active)
        np.testing.assert_allclose(field.attrs.get("transform", np.eye(4)) @ (1, 2, 3, 1), [*grid["world"], 1])
        assert grid["count"] == grid["metadata"].get("file_voxel_count", grid["count"])
    return grids


def test_openvdbs_grids_load_with_every_value(openvdb, theirs):
    fields = pt.load(theirs)
    grids = agree(openvdb, theirs, fields)
    assert list(fields) == ["ball", "half", "[0]", "twin[0]", "twin[1]", "instance"]
    ball, fog = fields["ball"], fields["[0]"]
    assert (ball.attrs["author"], ball.attrs["frame"], ball.attrs["wind"].tolist()) == ("Zoë", 7, [1.5, 2, 3])
    assert ball[4, 8, -12] == -0.5 and len(ball.active()[0]) == grids["ball"]["count"]
    assert fog.nbytes < 2 * grids["[0]"]["count"] and fog.origin[0] + fog.shape[0] > 9191
    assert pt.sum(fog) == 2 * grids["[0]"]["count"]


@pytest.mark.parametrize("method", ["none", "zip", "active values", "zip + active values", "blosc + active values"])
def test_openvdb_reads_what_was_loaded_and_changed(openvdb, theirs, tmp_path, method):
    fields = pt.load(theirs)
    fields["ball"][1, 2, 3] = fields["half"][1, 2, 3] = 0.25
    for field in fields.values():
        field.attrs["file_compression"] = method
    pt.save(tmp_path / "ours.vdb", **fields)
    ball, half = map(agree(openvdb, tmp_path / "ours.vdb", fields).get, ("ball", "half"))
    assert (ball["metadata"]["class"], ball["metadata"]["author"], half["metadata"]["is_saved_as_half_float"]) == (
        "level set",
        "Zoë",
        True,
    )
    again = pt.load(tmp_path / "ours.vdb")
    assert list(again) == list(fields)
    agree(openvdb, tmp_path / "ours.vdb", again)


def others():
    rng = np.random.default_rng(1)
    fields = {
        "dense": pt.asfield(rng.random((9, 20, 5), np.float32), origin=(-3, 1, 0), background=-1000),
        "vectors": pt.asfield(rng.random((4, 3, 9, 3)).astype(np.float16), cell=1),
        "blocks": pt.root.pointer("ijk", 9).dense("kji", 3).place(np.float32, origin=-11),
        "masked": pt.root.pointer("ijk", 2).bitmasked("ijk", 16).place(bool, origin=-11),
        "empty": pt.root.pointer("ijk", 2).bitmasked("ijk", 8).place(np.float32),
    }
    for name in ("blocks", "masked"):
        fields[name][tuple(rng.integers(-11, 12, (3, 300)))] = rng.random(300).round()
    return fields


def test_openvdb_reads_any_layout(openvdb, tmp_path):
    pt.save(tmp_path / "a.vdb", **others())
    agree(openvdb, tmp_path / "a.vdb", others())


@pytest.mark.parametrize("dtype", ["f8", "i4", "i8", ("f8", 3), ("i4", 3)])
def test_the_other_types_come_back_far_from_the_origin(tmp_path, dtype):
    x = pt.field((3, 9, 2), dtype, origin=(2**31 - 3, -(2**31), 0), background=5)
    x[...] = values = np.random.default_rng(0).integers(-99, 99, x.shape + x.cell)
    pt.save(tmp_path / "a.vdb", x=x)
    y = pt.load(tmp_path / "a.vdb")["x"]
    np.testing.assert_array_equal(y.active(), x.active())
    np.testing.assert_array_equal(y[y.active()], values.reshape(-1, *x.cell))
    assert y.dtype == x.dtype and np.all(y[0, 0, 0] == 5)


def test_halves_are_not_written_once_they_would_round(tmp_path):
    x = pt.asfield(np.full((2, 2, 2), 0.1, np.float32))
    x.attrs["is_saved_as_half_float"] = True
    pt.save(tmp_path / "a.vdb", x=x)
    assert pt.load(tmp_path / "a.vdb")["x"][1, 1, 1] == np.float32(0.1)


def test_points_are_refused_by_name(tmp_path):
    pt.save(path := tmp_path / "a.vdb", cloud=np.ones((2, 2, 2), np.float32))
    path.write_bytes(path.read_bytes().replace(b"\x10\0\0\0Tree_float_5_4_3", b"\x16\0\0\0Tree_ptdataidx32_5_4_3"))
    with pytest.raises(ValueError, match="'cloud' is a grid of points"):
        pt.load(path)
