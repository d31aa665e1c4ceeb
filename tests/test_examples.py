"""The examples run as a user runs them."""

import hashlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import plait as pt

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(example, *args, folder):
    command = [sys.executable, EXAMPLES / example, *args]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", timeout=600)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def test_smooth_on_the_generated_volume(tmp_path):
    done = run("smooth.py", "--steps", "2", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "All three results have the same bits." in done.stdout
    with Image.open(tmp_path / "smooth.png") as picture:
        assert len(np.unique(picture)) > 10


def test_smooth_on_a_file_gives_numpys_bits(tmp_path):
    volume = np.zeros((43, 9, 61), ">f8", order="F")
    volume[0, 8, 7], volume[7, 3, 8], volume[42, 0, 60] = 5, -3, -0.0
    np.save(tmp_path / "my volume.npy", volume)
    done = run("smooth.py", "my volume.npy", "--steps", "19", folder=tmp_path)
    assert done.returncode == 0, done.stderr

    x, mid = np.array(volume, np.float32, order="C"), slice(1, -1)
    for _ in range(19):
        x = np.pad(x, 1)
        along_i = x[:-2, mid, mid] + x[2:, mid, mid]
        x = (along_i + x[mid, :-2, mid] + x[mid, 2:, mid] + x[mid, mid, :-2] + x[mid, mid, 2:]) / 6
    assert done.stdout.count(hashlib.sha256(x).hexdigest()[:16]) == 3


@pytest.mark.parametrize(("name", "air"), [("scan.npy", np.nan), ("scan.npz", -1000), ("scan.vdb", -1000)])
def test_smooth_draws_a_slice_through_the_body_of_a_scan(tmp_path, name, air):
    scan = np.full((20, 16, 16, 1), air, np.float32)
    scan[11:14, 4:12, 5:9] = 40
    scan[12, 6, 6] = 900
    {"npy": np.save, "npz": np.savez, "vdb": lambda path, x: pt.save(path, x=x[..., 0])}[name[-3:]](
        tmp_path / name, scan
    )
    done = run("smooth.py", name, "--steps", "1", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "slice i = 12" in done.stdout and "1.9% filled" in done.stdout


def test_a_level_set_is_smoothed_and_shown(tmp_path):
    done = run("volume.py", "--steps", "9", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    with Image.open(tmp_path / "volume.png") as picture:
        rough, smooth = (
            np.abs(np.diff(half[130:250, 130:250])).mean() for half in np.hsplit(np.asarray(picture, float), 2)
        )
    assert 0 < smooth < 0.9 * rough
    command = [sys.executable, "-m", "plait", "show", "smoothed.vdb", "--png", "shown.png"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert shown.startswith("surface: Field(") and "level set" in shown
    with Image.open(tmp_path / "shown.png") as picture:
        assert len(np.unique(picture)) > 30


def test_the_dams_front_runs_along_the_floor(tmp_path):
    done = run("dam_break.py", "--side", "12", "--frames", "9", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert 0.7 < float(done.stdout.partition("front is at ")[2].split()[0]) < 1.4


def test_smoke_rises(tmp_path):
    done = run("smoke.py", "--size", "64", "--steps", "150", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.partition("through ")[2].partition("%")[0]) > 35


def test_a_medium_is_recovered_from_its_waves(tmp_path):
    pytest.importorskip("scipy", reason="needs the `examples` extra")
    done = run("inversion.py", "--size", "64", "--iterations", "15", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.partition("down to ")[2].partition("%")[0]) < 50


def test_a_model_learns_through_a_kernel(tmp_path):
    pytest.importorskip("torch", reason="needs PyTorch")
    done = run("training.py", "--steps", "200", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    first, *_, last = (float(line.split()[-2]) for line in done.stdout.splitlines())
    assert last < first / 10


BAD_FILES = {
    "missing": (None, "cannot read volume.npy"),
    "empty file": (b"", "not a whole .npy file"),
    "text": (b"1 2 3\n" * 10, "not a whole .npy file"),
    "truncated": (saved(np.ones((4, 4, 4)))[:-8], "not a whole .npy file"),
    "archive": (saved(np.ones((4, 4, 4)), np.savez), "not a whole .npy file"),
    "objects": (saved(np.full((1, 1, 1), None)), "not a whole .npy file"),
    "flat": (saved(np.ones((4, 4))), "three axes"),
    "no cells": (saved(np.ones((4, 0, 4))), "none of them empty"),
    "complex": (saved(np.ones((2, 2, 2), complex)), "real numbers"),
    "huge values": (saved(np.full((2, 2, 2), 1e300)), "too large for float32"),
}


@pytest.mark.parametrize(("contents", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_smooth_explains_a_bad_file(tmp_path, contents, words):
    if contents is not None:
        (tmp_path / "volume.npy").write_bytes(contents)
    done = run("smooth.py", "volume.npy", folder=tmp_path)
    assert done.returncode == 1
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_mpm_writes_a_gif_in_which_things_fall(tmp_path):
    done = run("mpm.py", "--particles", "4000", "--frames", "12", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    with Image.open(tmp_path / "mpm.gif") as film:
        tops = []
        for frame in (0, 11):
            film.seek(frame)
            tops.append(np.flatnonzero((np.asarray(film.convert("L")) > 100).any(axis=1))[0])
    assert tops[1] > tops[0] + 10


def test_poisson_converges_to_the_same_bits_on_both_layouts(tmp_path):
    done = run("poisson.py", "--size", "50", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    rows, tiles = (line.partition("error ")[2].split(", checksum ") for line in done.stdout.splitlines())
    assert rows == tiles
    assert float(rows[0]) < 1e-7


def test_life_gives_the_acorns_known_population(tmp_path):
    done = run("life.py", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "633 live cells" in done.stdout
    assert (tmp_path / "life.png").exists()


def test_the_level_set_loses_area_at_the_rate_of_theory(tmp_path):
    done = run("level_set.py", "--size", "200", "--time", "160", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    lost = float(done.stdout.partition("fell by ")[2].partition(";")[0])
    assert lost == pytest.approx(2 * np.pi * 160, rel=0.05)
