"""The N-body and ray-marching examples run as a user runs them, and compute what they should."""

import re

import numpy as np
from PIL import Image

from benchmarks import raymarch
from tests.test_examples import run


def test_nbody_conserves_energy(tmp_path):
    done = run("nbody.py", "--bodies", "100", "--steps", "300", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    before, after = map(float, re.search(r"energy (\S+) before, (\S+) after", done.stdout).groups())
    assert before < -0.1
    assert abs(after - before) < 1e-4


def test_raymarch_draws_what_scalar_python_computes(tmp_path):
    done = run("raymarch.py", "--width", str(raymarch.WIDTH), "--height", str(raymarch.HEIGHT), folder=tmp_path)
    assert done.returncode == 0, done.stderr
    with Image.open(tmp_path / "raymarch.png") as picture:
        pixels = np.asarray(picture)[raymarch.CHECKED]
    assert np.abs(pixels / 255 - raymarch.reference()).max() < 0.01
